"""The probe protocol: its columns, its passes and its text."""

import codecs
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import attrs
import numpy as np

from ...registry.catalog import get_command
from ...registry.command import Command
from ...registry.errors import ArgumentError, FormatError
from ...registry.masks import bits, run
from ...registry.parameters import bind_params
from ...registry.planner import Plan, plan_backward
from ...registry.specs import TensorSpec
from ...runtime.tensors import Array
from ..formats import FloatFormat, float_format
from ..unread import unread

ROW_MULTIPLE = 64
MAX_ROWS = 2**24
REPEATS = 2
READ_BYTES = 1 << 16
ROWS_AT_ONCE = 1 << 14

_OPERANDS = 2
"""The arity of a command with repeated slots."""
_LONGEST_WORD = 64


def shapes(rows: int) -> list[tuple[int, ...]]:
    """The shapes in which the rows are run, by number."""
    return [(1, 1, 1, rows), (2, 1, 1, rows // 2), (4, 2, 8, rows // ROW_MULTIPLE)]


class Pass(NamedTuple):
    """What one run of backward, and the forward run before it, gave."""

    shape: int
    repeat: int
    results: Sequence[Array]
    """A column for each output, then for each gradient."""
    unchanged: Array
    """For each row, whether its operands kept their bits."""


@attrs.frozen(slots=False)
class Subject:
    """An element-wise command in one float type, as columns of operands and of results."""

    command: Command
    format: FloatFormat
    params: Mapping[str, Any]
    plan: Plan | None
    """None if only the forward command is run."""

    @classmethod
    def of(
        cls, command: str | Command, dtype: str = "float32", params: Mapping[str, Any] | None = None
    ) -> "Subject":
        """A backward command stands for the same pair as its forward command."""
        record = get_command(command)
        forward = (record.is_backward and record.forward) or record
        if forward.is_backward or not forward.elementwise or forward.indices:
            raise ArgumentError(f"{record.name}: only element-wise commands are probed and audited")
        arity = _OPERANDS if forward.variadic else None
        plan = plan_backward(forward, arity=arity) if forward.gradient_mask(_OPERANDS) else None
        return cls(forward, float_format(dtype), bind_params(forward.params, params or {}), plan)

    @property
    def arity(self) -> int:
        """The count of repeated slots."""
        return _OPERANDS if self.command.variadic else 0

    @cached_property
    def input_count(self) -> int:
        """How many of the operands are forward inputs. The rest are the `g` of each output."""
        return self.command.inputs.count(self.arity)

    @cached_property
    def output_count(self) -> int:
        """How many of the results are forward outputs. The rest are gradients."""
        return self.command.outputs.count(self.arity)

    @cached_property
    def gradient_slots(self) -> list[int]:
        """The forward inputs whose gradients are among the results."""
        return bits(self.command.gradient_mask(self.arity)) if self.plan else []

    @cached_property
    def operands(self) -> tuple[str, ...]:
        """The names of the input columns."""
        seeds = self.plan.command.inputs.names(self.arity)[: self.output_count] if self.plan else ()
        return self.command.inputs.names(self.arity) + seeds

    @cached_property
    def results(self) -> tuple[str, ...]:
        """The names of the output columns."""
        names = self.plan.command.outputs.names(self.arity) if self.plan else ()
        gradients = tuple(names[slot] for slot in self.gradient_slots)
        return self.command.outputs.names(self.arity) + gradients

    def backward_slots(self, operands: Sequence[Any], outputs: Sequence[Any], mask: int) -> Any:
        """The backward command's inputs, with None outside `mask`."""
        slots = [*operands[self.input_count :], *operands[: self.input_count], *outputs]
        return [slot if mask >> index & 1 else None for index, slot in enumerate(slots)]

    def read_slots(self, operands: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """The inputs of the backward command's reference."""
        assert self.plan
        spec = TensorSpec((), self.format.dtype.name)
        return [
            unread(self.plan.command, slot, self.arity, spec) if x is None else x
            for slot, x in enumerate(self.backward_slots(operands, outputs, self.plan.reads))
        ]

    def gradients(self, outputs: Sequence[Any]) -> list[Any]:
        """Those of the backward command's outputs that are results."""
        return [outputs[slot] for slot in self.gradient_slots]

    @property
    def output_mask(self) -> int:
        """All forward outputs."""
        return run(self.output_count)


class WordError(FormatError):
    """A word is no unsigned decimal, or is too great."""

    def __init__(self, word: str, position: int) -> None:
        super().__init__(repr(word[:24] + "..." * (len(word) > 24)))
        self.position = position
        """How many words came before it."""


class NumberReader:
    """Reads unsigned decimals, split by any white space, and never much more than it is asked."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._batches = _words(codecs.iterdecode(chunks, "utf-8-sig", errors="replace"))
        self._waiting: list[str] = []
        self.position = 0
        """How many numbers have been read."""

    def read(self, count: int, limit: int = 2**64 - 1) -> Array:
        """The next `count` numbers, or fewer at the end. None may be past `limit`."""
        parts = [np.empty(0, np.uint64)]
        end = self.position + count
        while self.position < end and not self.at_end():
            words = self._waiting[: end - self.position]
            del self._waiting[: len(words)]
            numbers = _numbers(words, limit)
            if numbers is None:
                bad = next(i for i, word in enumerate(words) if _numbers([word], limit) is None)
                raise WordError(words[bad], self.position + bad)
            parts.append(numbers)
            self.position += len(words)
        return np.concatenate(parts)

    def at_end(self) -> bool:
        """Whether only white space is left."""
        self._waiting = self._waiting or next(filter(None, self._batches), [])
        return not self._waiting


def _words(texts: Iterable[str]) -> Iterator[list[str]]:
    unfinished = ""
    for text in texts:
        words = (unfinished + text).split()
        goes_on = not text[-1].isspace() and len(words[-1]) <= _LONGEST_WORD
        unfinished = words.pop() if goes_on else ""
        yield words
    yield unfinished.split()


def _numbers(words: list[str], limit: int) -> Array | None:
    digits = "".join(words)
    if not (digits.isascii() and digits.isdigit()) or max(map(len, words)) > _LONGEST_WORD:
        return None
    numbers = list(map(int, words))
    return np.array(numbers, np.uint64) if max(numbers) <= limit else None


def lines(columns: Sequence[Array], prefix: str = "") -> Iterator[bytes]:
    """A line of unsigned decimals for each row of the columns, in pieces of bounded size."""
    template = (prefix + " ".join(["%d"] * len(columns)) + "\n").encode()
    for start in range(0, len(columns[0]), ROWS_AT_ONCE):
        piece = [column[start : start + ROWS_AT_ONCE].astype(np.uint64) for column in columns]
        yield template * len(piece[0]) % tuple(np.column_stack(piece).ravel().tolist())
