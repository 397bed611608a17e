"""Writing files whole or not at all."""

import errno
import fcntl
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, cast

FilePath = str | os.PathLike[str]

_DESCRIPTOR = re.compile(r"(?:/dev|(/proc/\d+)(?:/task/\d+)?)/fd/(\d{1,9})", re.ASCII)
_MOST_LINKS = 40


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` if the block ends without an error."""
    with atomic_writes([path]) as (file,):
        yield file


@contextmanager
def atomic_writes(paths: Iterable[FilePath]) -> Iterator[list[BinaryIO]]:
    """As `atomic_write`, for several files: none is put in place until all are on the disk.

    A replaced file keeps its owner, group, mode and links. A stream cannot be replaced, so it is
    written directly.
    """
    names = [os.fspath(path) for path in paths]
    # These are checked first, as a file opened here could take the number of a closed one.
    descriptors = [_own_descriptor(name) for name in names]
    with ExitStack() as cleanup:
        files, drafts = [], []
        for name, descriptor in zip(names, descriptors, strict=True):
            with naming(name):
                if descriptor is not None:
                    files.append(_opened(os.dup(descriptor), "wb", cleanup))
                elif is_stream(name) or not os.path.basename(name):
                    files.append(_opened(name, "ab", cleanup))
                else:
                    drafts.append(_Draft(name, cleanup))
                    files.append(drafts[-1].file)
        yield files
        for name, file in zip(names, files, strict=True):
            with naming(name):
                file.flush()
        for draft in drafts:
            with naming(draft.path):
                draft.finish()
        try:
            _put_in_place(drafts)
        except (KeyboardInterrupt, SystemExit):
            _put_in_place(drafts)  # stopping now would leave some old and some new
            raise


def _put_in_place(drafts: "list[_Draft]") -> None:
    for draft in drafts:
        if os.path.exists(draft.name):
            with naming(draft.path):
                draft.put_in_place()


def is_stream(path: str) -> bool:
    """Whether `path` is a pipe, a device or an open descriptor, such as /dev/stdout."""
    return bool(_descriptor_link(path)) or (os.path.exists(path) and not os.path.isfile(path))


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Make an `OSError` of the block name `path`."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


class _Draft:
    """A temporary file beside the one that it will become."""

    def __init__(self, path: str, cleanup: ExitStack) -> None:
        self.path, self.target, self.cleanup = path, os.path.realpath(path), cleanup
        self.old: os.stat_result | None = None
        with suppress(FileNotFoundError):
            self.old = os.stat(path)
        if self.old and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        self.name = os.path.join(os.path.dirname(self.target), f".nnc-{os.urandom(8).hex()}.tmp")
        cleanup.callback(self._discard)
        flags, mode = os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600 if self.old else 0o666
        self.file = _opened(os.open(self.name, flags, mode), "w+b", cleanup)
        self.overwritten: BinaryIO | None = None
        """The old file, if a rename would lose its links or its owner."""
        self.placed = False

    def finish(self) -> None:
        """Do all that can fail for want of room or rights, and leave the old file as it is."""
        if self.old and (self.old.st_nlink > 1 or not self._inherit(self.old)):
            self.overwritten = _opened(os.open(self.target, os.O_WRONLY), "wb", self.cleanup)
            self.overwritten.seek(self.old.st_size)
            self.file.seek(self.old.st_size)
            shutil.copyfileobj(self.file, self.overwritten)  # this reserves the room to grow
            self.overwritten.flush()
        os.fsync(self.file.fileno())

    def put_in_place(self) -> None:
        """Rename the draft, or copy it over the old file."""
        self.placed = True
        if self.overwritten is None:
            os.replace(self.name, self.target)
            return
        self.file.seek(0)
        self.overwritten.seek(0)
        shutil.copyfileobj(self.file, self.overwritten)
        self.overwritten.truncate()
        os.fsync(self.overwritten.fileno())

    def _inherit(self, old: os.stat_result) -> bool:
        """Take the old file's owner, group, mode and access lists. False if that is not allowed."""
        try:
            os.chown(self.name, old.st_uid, old.st_gid)
            if sys.platform == "linux":
                _copy_attributes(self.target, self.name)
            os.chmod(self.name, stat.S_IMODE(old.st_mode))
        except OSError:
            return False
        return True

    def _discard(self) -> None:
        with suppress(OSError):  # it was renamed, or never made
            os.unlink(self.name)
        if self.old and self.overwritten and not self.placed:
            os.truncate(self.target, self.old.st_size)


def _copy_attributes(source: str, target: str) -> None:
    names = []
    with suppress(OSError):  # the file system has none
        names = os.listxattr(source)
    for name in names:
        if not name.startswith("security."):
            os.setxattr(target, name, os.getxattr(source, name))


def _descriptor_link(path: str) -> re.Match[str] | None:
    """The entry of a descriptor table that `path` leads to. `realpath` would go on past it."""
    for _ in range(_MOST_LINKS):
        folder = os.path.realpath(os.path.dirname(path))
        match = _DESCRIPTOR.fullmatch(os.path.join(folder, os.path.basename(path)))
        if match or not os.path.islink(path):
            return match
        path = os.path.join(folder, os.readlink(path))
    return None


def _own_descriptor(path: str) -> int | None:
    """The open descriptor that `path` names. Opening it anew would lose its position."""
    link = _descriptor_link(path)
    if not link or link[1] not in (None, os.path.realpath("/proc/self")):
        return None
    with naming(path):
        if fcntl.fcntl(int(link[2]), fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "it is open for reading only")
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    return int(link[2])


def _opened(source: str | int, mode: str, cleanup: ExitStack) -> BinaryIO:
    file = cast("BinaryIO", open(source, mode))  # noqa: SIM115

    @cleanup.callback
    def close() -> None:
        with suppress(OSError):  # after a failed write, closing fails again and would hide why
            file.close()

    return file
