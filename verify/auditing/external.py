"""Running another program as a probe."""

import os
import selectors
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import IO, cast

import numpy as np

from ...registry.errors import ArgumentError, Error
from ...runtime.tensors import Array
from .protocol import (
    READ_BYTES,
    REPEATS,
    NumberReader,
    Pass,
    Subject,
    WordError,
    lines,
    shapes,
)

_STDERR_KEPT = 400
_LONGEST_WAIT = 3600.0
_LABELS = ("shape", "repeat", "index")


class ProbeError(Error, RuntimeError):
    """A probe crashed, hung, or printed too little, too much or nonsense."""


def run_program(
    subject: Subject, operands: Sequence[Array], argv: Sequence[str], timeout: float
) -> list[Pass]:
    """The passes that a program prints. It runs without a shell, for at most `timeout` seconds."""
    rows = len(operands[0])
    with tempfile.TemporaryFile() as stdin:
        stdin.write(b"%d\n" % rows)
        stdin.writelines(lines([subject.format.bits(column) for column in operands]))
        stdin.seek(0)
        with _start(argv, stdin) as process:
            try:
                return read_passes(subject, rows, NumberReader(_output(process, timeout)))
            finally:
                with suppress(ProcessLookupError, PermissionError):  # all of it has ended
                    os.killpg(process.pid, signal.SIGKILL)


def _start(argv: Sequence[str], stdin: IO[bytes]) -> "subprocess.Popen[bytes]":
    if not argv:
        raise ArgumentError("the probe's command line is empty")
    pipe = subprocess.PIPE
    try:
        # A group of its own lets the probe's children be ended with it.
        return subprocess.Popen(argv, stdin=stdin, stdout=pipe, stderr=pipe, process_group=0)
    except (OSError, ValueError) as error:
        raise ArgumentError(f"the probe cannot start: {error}") from None


def _output(process: "subprocess.Popen[bytes]", timeout: float) -> Iterator[bytes]:
    """Standard output as it comes. It ends in an error if the program hangs or fails."""
    deadline, complaint = time.monotonic() + timeout, b""

    def failure(what: str) -> ProbeError:
        said = " ".join(complaint.decode(errors="replace").split())
        return ProbeError(f"the probe {what}" + (f"; it said: {said}" if said else ""))

    hung = f"hung: it had not finished after the time limit of {timeout:g} s"
    with selectors.DefaultSelector() as selector:
        for pipe in (process.stdout, process.stderr):
            selector.register(cast("IO[bytes]", pipe), selectors.EVENT_READ)
        while selector.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                raise failure(hung)
            for key, _ in selector.select(min(left, _LONGEST_WAIT)):
                if not (chunk := os.read(key.fd, READ_BYTES)):
                    selector.unregister(key.fileobj)
                elif key.fileobj is process.stdout:
                    yield chunk
                else:
                    complaint = (complaint + chunk)[-_STDERR_KEPT:]
    try:
        status = process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        raise failure(hung) from None
    if status < 0:
        raise failure(f"crashed with signal {-status} ({signal.strsignal(-status)})")
    if status:
        raise failure(f"crashed with exit status {status}")


def read_passes(subject: Subject, rows: int, reader: NumberReader) -> list[Pass]:
    """Parse all that a probe printed for `rows` rows."""
    names, form = (*_LABELS, *subject.results, "unchanged"), subject.format
    order = list(product(range(len(shapes(rows))), range(REPEATS)))
    due = f"{len(order) * rows} lines of `{' '.join(names)}` were due"

    def nonsense(position: int, found: object, wanted: str) -> ProbeError:
        line, column = divmod(position, len(names))
        return ProbeError(
            f"the probe printed nonsense: line {line + 1} has {found} as {names[column]}, "
            f"which must be {wanted}; {due}"
        )

    passes = []
    for shape, repeat in order:
        start = reader.position
        try:
            numbers = reader.read(rows * len(names))
        except WordError as error:
            raise nonsense(error.position, error, "an unsigned decimal") from None
        low, high = np.zeros((2, rows, len(names)), np.uint64)
        high[:, 3:-1], high[:, -1] = np.iinfo(form.unsigned).max, 1
        for limit in (low, high):
            limit[:, 0], limit[:, 1], limit[:, 2] = shape, repeat, np.arange(rows)
        low, high = low.ravel()[: numbers.size], high.ravel()[: numbers.size]
        if (wrong := (numbers < low) | (numbers > high)).any():
            at = int(wrong.argmax())
            wanted = f"{low[at]}" if low[at] == high[at] else f"at most {high[at]}"
            raise nonsense(start + at, numbers[at], wanted)
        if numbers.size < rows * len(names):
            whole = reader.position // len(names)
            raise ProbeError(f"the probe printed too little: {whole} whole lines, where {due}")
        *results, unchanged = numbers.reshape(rows, -1).T[len(_LABELS) :]
        columns = [column.astype(form.unsigned).view(form.dtype) for column in results]
        passes.append(Pass(shape, repeat, columns, unchanged == 1))
    if not reader.at_end():
        raise ProbeError(f"the probe printed too much: {due}, and more followed")
    return passes
