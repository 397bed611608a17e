"""How an error becomes a message and an exit status."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from .. import api
from ..registry.text import printable

FAILED = 1
WRONG_CALL = 2
INTERRUPTED = 130  # as shells report Ctrl-C

_WRONG_CALLS = (
    api.ArgumentError,
    api.BackendError,
    api.FormatError,
    api.LimitError,
    api.MissingExtraError,
    api.RegistrationError,
    api.UnknownCommandError,
)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Failure(click.ClickException):
    """Ends the program with a message on standard error and the given exit status."""

    def __init__(self, message: str, status: int = FAILED) -> None:
        super().__init__("\n".join(map(printable, message.split("\n"))))
        self.exit_code = status  # type: ignore[misc]  # click reads it from the instance


@contextmanager
def reported() -> Iterator[None]:
    """Turn whatever the block raises into something that click reports without a traceback."""
    try:
        yield
    except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
        raise  # click ends these well itself
    except KeyboardInterrupt:
        raise Failure("interrupted", INTERRUPTED) from None
    except Exception as error:
        if os.environ.get("NNC_TRACEBACK"):
            raise
        raise _failure(error) from None


@contextmanager
def killed_by_interrupt() -> Iterator[None]:
    """Let Ctrl-C end the process at once. Python's own handler waits for compiled code to return.

    Nothing is cleaned up, so the block must not write files.
    """
    import signal  # `nnc validate` needs neither
    import threading

    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def unwound_by_termination() -> Iterator[None]:
    """Let SIGTERM and SIGHUP end the process only after the block has cleaned up."""
    import signal  # `nnc validate` needs neither
    import threading

    received = []

    def unwind(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # `timeout` signals twice, and the second would stop the cleaning
            raise SystemExit(128 + number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    fatal = [
        number
        for number in (signal.SIGTERM, signal.SIGHUP)
        if in_main_thread and signal.getsignal(number) is signal.SIG_DFL
    ]
    for number in fatal:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


def drop_unwritable_output() -> None:
    """Keep Python from reporting, as it exits, a failed write that has been reported already."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _failure(error: Exception) -> Failure:
    if isinstance(error, MemoryError):
        return Failure(f"out of memory: {error}".removesuffix(": "))
    if isinstance(error, api.Error):
        return Failure(str(error), WRONG_CALL if isinstance(error, _WRONG_CALLS) else FAILED)
    if isinstance(error, OSError):
        where = "" if error.filename is None else f"{printable(str(error.filename))}: "
        status = FAILED if error.errno in _NO_ROOM else WRONG_CALL
        return Failure(f"{where}{error.strerror or error}", status)
    return Failure(f"{type(error).__name__}: {error} (NNC_TRACEBACK=1 shows where)")
