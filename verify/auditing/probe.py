"""nnc's kernels as a probe."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...registry.errors import FormatError
from ...runtime.dispatch import execute
from ...runtime.tensors import Array
from .protocol import (
    MAX_ROWS,
    REPEATS,
    ROW_MULTIPLE,
    ROWS_AT_ONCE,
    NumberReader,
    Pass,
    Subject,
    WordError,
    lines,
    shapes,
)


class CountError(FormatError):
    """The count of a probe's input is missing or not allowed."""


class RowError(FormatError):
    """The rows of a probe's input are too few, too many or malformed."""


def serve(subject: Subject, chunks: Iterable[bytes], backend: str | None = None) -> Iterator[bytes]:
    """The text that answers a probe's input. All of that is checked before the first line."""
    operands = _read_operands(subject, NumberReader(chunks))
    index = np.arange(len(operands[0]), dtype=np.uint32)
    for shape, repeat, results, unchanged in run_kernels(subject, operands, backend):
        yield from lines(
            [index, *map(subject.format.bits, results), unchanged], f"{shape} {repeat} "
        )


def run_kernels(
    subject: Subject, operands: Sequence[Array], backend: str | None = None
) -> Iterator[Pass]:
    """The protocol's passes, on one of nnc's backends."""
    params, plan = {"backend": backend, **subject.params}, subject.plan
    for number, shape in enumerate(shapes(len(operands[0]))):
        given = [column.reshape(shape).copy() for column in operands]
        inputs = given[: subject.input_count]
        outputs = execute(subject.command, inputs, subject.output_mask, **params)
        for repeat in range(REPEATS):
            gradients = []
            if plan:
                slots = subject.backward_slots(given, outputs, plan.inputs)
                gradients = subject.gradients(execute(plan.command, slots, plan.outputs, **params))
            yield observe(subject, number, repeat, [*outputs, *gradients], operands, given)


def observe(
    subject: Subject,
    shape: int,
    repeat: int,
    results: Sequence[Array | None],
    before: Sequence[Array],
    after: Sequence[Array],
) -> Pass:
    """A pass, from its results and from the operands before and after it.

    A truth counts as 0 or 1 in the subject's type.
    """
    form = subject.format
    columns = [np.ravel(np.asarray(result)) for result in results]
    columns = [x.astype(form.dtype) if x.dtype == bool else x for x in columns]
    for name, column in zip(subject.results, columns, strict=True):
        if (column.dtype, column.size) != (form.dtype, before[0].size):
            raise subject.command.blame(FormatError(f"{name} is not {form.dtype} like its inputs"))
    unchanged = np.ones(before[0].size, bool)
    for old, new in zip(before, after, strict=True):
        unchanged &= form.bits(old) == form.bits(new).ravel()
    return Pass(shape, repeat, columns, unchanged)


def _read_operands(subject: Subject, reader: NumberReader) -> list[Array]:
    count, names, form = _read_count(reader), subject.operands, subject.format
    expected = f"the count promises {count} rows of `{' '.join(names)}`"
    greatest = int(np.iinfo(form.unsigned).max)
    pieces = []
    for start in range(0, count, ROWS_AT_ONCE):
        wanted = min(ROWS_AT_ONCE, count - start) * len(names)
        try:
            numbers = reader.read(wanted, greatest)
        except WordError as error:
            row, column = divmod(error.position - 1, len(names))
            raise RowError(
                f"row {row + 1}, {names[column]}: {error} is not the bits of a {form.dtype}, "
                f"a decimal from 0 to {greatest}"
            ) from None
        if numbers.size < wanted:
            raise RowError(f"{expected}, but only {(reader.position - 1) // len(names)} are whole")
        pieces.append(numbers.astype(form.unsigned).view(form.dtype).reshape(-1, len(names)))
    if not reader.at_end():
        raise RowError(f"{expected}, but more text follows them")
    return [np.concatenate([piece[:, column] for piece in pieces]) for column in range(len(names))]


def _read_count(reader: NumberReader) -> int:
    allowed = f"a positive multiple of {ROW_MULTIPLE}, up to the limit of {MAX_ROWS} rows"
    try:
        numbers = reader.read(1, MAX_ROWS)
    except WordError as error:
        raise CountError(f"the count is {error}, but must be {allowed}") from None
    if not numbers.size:
        raise CountError(f"the input is empty, but must start with a count: {allowed}")
    if not numbers[0] or numbers[0] % ROW_MULTIPLE:
        raise CountError(f"the count is {numbers[0]}, but must be {allowed}")
    return int(numbers[0])
