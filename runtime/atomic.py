"""Writing files whole or not at all."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, Literal

FilePath = str | os.PathLike[str]


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` if the block ends without an error."""
    with atomic_writes([path]) as (file,):
        yield file


@contextmanager
def atomic_writes(paths: Iterable[FilePath]) -> Iterator[list[BinaryIO]]:
    """As `atomic_write`, for several files: none is put in place until all are on the disk.

    A replaced file keeps its permissions, and a symbolic link is followed. A pipe or a device
    cannot be replaced, so it is written directly.
    """
    with ExitStack() as cleanup:
        files: list[BinaryIO] = []
        drafts: list[tuple[BinaryIO, str]] = []
        for path in [os.fspath(given) for given in paths]:
            old = os.stat(path) if os.path.exists(path) else None
            if not os.path.basename(path) or (old and not stat.S_ISREG(old.st_mode)):
                files.append(cleanup.enter_context(_opened(path, "wb")))
                continue
            if old and not os.access(path, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
            target = os.path.realpath(path)
            draft = os.path.join(os.path.dirname(target), f".nnc-{os.urandom(8).hex()}.tmp")
            cleanup.callback(_discard, draft)
            try:
                files.append(cleanup.enter_context(_opened(draft, "xb")))
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None
            if old:
                os.chmod(draft, stat.S_IMODE(old.st_mode))
            drafts.append((files[-1], target))
        yield files
        for file in files:
            file.flush()
        for file, _ in drafts:
            os.fsync(file.fileno())
        for file, target in drafts:
            os.replace(file.name, target)


@contextmanager
def _opened(path: str, mode: Literal["wb", "xb"]) -> Iterator[BinaryIO]:
    file = open(path, mode)  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):  # after a failed write, closing fails again and would hide why
            file.close()


def _discard(draft: str) -> None:
    with suppress(OSError):  # it was put in place, or never made
        os.unlink(draft)
