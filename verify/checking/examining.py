"""Holding a command's declaration against its behaviour, on random and on seeded calls."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from random import Random
from typing import Any, NamedTuple

import attrs
import numpy as np

from ...registry.catalog import get_command
from ...registry.command import Command
from ...registry.errors import ArgumentError
from ...registry.extras import needs_extra
from .cases import Case
from .comparing import CheckError
from .drawing import cases
from .masks import Masks, mask_list
from .parameters import checked_params
from .properties import PROPERTIES, describe
from .sweeps import seeded_case, smaller

with needs_extra("verify"):
    import hypothesis
    from hypothesis import HealthCheck, Phase, Verbosity
    from hypothesis.errors import Unsatisfiable

EXAMPLES = 100
_EXAMPLES_FOR_EACH_MASK = 2
_MASKS_FOR_EACH_EXAMPLE = 8
_OF_VALUES = ("runs", "reference", "derivative")
"""The properties for which the size of the values matters."""


class Failure(NamedTuple):
    """A property that does not hold."""

    property: str
    reason: str
    case: Case | None

    def example(self) -> str:
        """Python that shows the failure again."""
        if self.case is None:
            return ""
        lines = [*self.case.imports(), "", f"case = {self.case!r}"]
        return "\n".join([*lines, f"check_case(case, {self.property!r})"])

    def __str__(self) -> str:
        return f"{self.property}: {self.reason}\n\n{self.example()}".rstrip()


@attrs.define
class Examination:
    """What the check of one command found."""

    command: Command
    masks: int
    """How many valid masks were run."""
    applied: Counter[str] = attrs.field(factory=Counter)
    """For each property, the number of cases in which it applied and held."""
    failures: list[Failure] = attrs.field(factory=list)

    def unrefuted(self, names: Iterable[str]) -> list[str]:
        """Those of the properties that are still worth trying. None is, once a call has crashed."""
        failed = {failure.property for failure in self.failures}
        return [] if "runs" in failed else [name for name in names if name not in failed]


def check_command(
    command: str | Command,
    *,
    examples: int = EXAMPLES,
    seed: int = 0,
    params: Mapping[str, Any] | None = None,
) -> None:
    """Check a command and its backward command. Raises `CheckError`, so it serves as a test.

    The parameters in `params` have those values in every call, and the others are drawn.
    """
    __tracebackhide__ = True
    found = [
        examine(record, examples=examples, seed=seed, params=params)
        for record in with_backward(command)
    ]
    if failures := [f"{x.command.name} fails {failure}" for x in found for failure in x.failures]:
        raise CheckError("\n\n".join(failures))


def with_backward(command: str | Command) -> list[Command]:
    """A command, and its backward command if it has one."""
    record = get_command(command)
    return [record, record.backward] if record.backward else [record]


@contextmanager
def _quietly() -> Iterator[None]:
    """Odd values make kernels warn, and the verdict must not depend on the caller's filters."""
    with (
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),
    ):
        yield


@_quietly()
def check_case(case: Case, *properties: str) -> None:
    """Check one call: the named properties, or all. What a kernel raises comes out as it is."""
    if unknown := set(properties) - PROPERTIES.keys():
        raise ArgumentError(f"no property is named {unknown.pop()!r}: {', '.join(PROPERTIES)}")
    results = case.run()
    for name in properties or PROPERTIES:
        PROPERTIES[name](case, results)


@_quietly()
def examine(
    command: str | Command,
    *,
    examples: int = EXAMPLES,
    seed: int = 0,
    params: Mapping[str, Any] | None = None,
) -> Examination:
    """Run `examples` random calls, each valid mask, and as many seeded calls again.

    Each property fails at most once.
    """
    record = get_command(command)
    if examples < 1:
        raise ArgumentError(f"examples must be positive, not {examples}")
    fixed = checked_params(record, params or {})
    valid, random = mask_list(record), Random(seed)
    if len(valid) > (most := _MASKS_FOR_EACH_EXAMPLE * examples):
        valid = [valid[0], *random.sample(valid[1:], most - 1)]
    found = Examination(record, len(valid))
    if not valid:
        found.failures.append(Failure("runs", "no mask is valid", None))
        return found

    def search(masks: Masks | None, count: int) -> None:
        while found.unrefuted(PROPERTIES) and (
            failure := _search(found, masks, fixed, count, seed)
        ):
            found.failures.append(failure)

    search(None, examples)
    for turn, masks in enumerate(valid):
        if not _sweep(found, seeded_case(record, masks, fixed, random, 4 * turn), PROPERTIES):
            if record.variadic and (record.forward or record).example:
                continue  # an example need not give every number of operands
            search(masks, _EXAMPLES_FOR_EACH_MASK)
    # The calls with the most outputs check the most, so they are favoured.
    fullest = [masks for masks in valid if masks.outputs == valid[0].outputs]
    for turn in range((examples + 1) // 2):
        _sweep(found, seeded_case(record, random.choice(fullest), fixed, random, turn), PROPERTIES)
        masks = random.choice(random.choice([fullest, valid]))
        _sweep(found, seeded_case(record, masks, fixed, random, turn, spread=True), _OF_VALUES)
    return found


def _sweep(found: Examination, case: Case | str, names: Iterable[str]) -> bool:
    """Try a seeded call, and return whether there was one."""
    while isinstance(case, Case) and (left := found.unrefuted(names)):
        if (failure := _try(case, left, found.applied)) is None:
            break
        found.failures.append(_shrunk(failure, case))
    return isinstance(case, Case)


def _shrunk(failure: Failure, case: Case) -> Failure:
    def again(case: Case) -> Failure | None:
        other = _try(case, [failure.property], Counter())
        return other if other and other.property == failure.property else None

    return again(smaller(case, lambda case: again(case) is not None)) or failure


def _search(
    found: Examination, masks: Masks | None, fixed: Mapping[str, Any], count: int, seed: int
) -> Failure | None:
    """A shrunk failure of a property that has not failed yet."""
    seen: list[Failure] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        deadline=None,
        database=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
        report_multiple_bugs=False,
    )
    @hypothesis.given(cases(found.command, masks, fixed))
    def search(case: Case) -> None:
        # Shrinking keeps to the property that failed first.
        names = [seen[0].property] if seen else found.unrefuted(PROPERTIES)
        failure = _try(case, names, Counter() if seen else found.applied)
        if failure and failure.property in names:
            seen.append(failure)
            raise CheckError(failure.reason)

    try:
        search()
    except Unsatisfiable:
        return Failure("runs", _no_call(found.command, masks, fixed), None)
    except Exception:
        # Hypothesis runs the smallest example last. It raises its own error if that then passes.
        if not seen:
            raise
    return seen[-1] if seen else None


def _try(case: Case, names: Iterable[str], applied: Counter[str]) -> Failure | None:
    name = "runs"
    try:
        results = case.run()
        for name in names:
            applied[name] += PROPERTIES[name](case, results)
    except Exception as error:
        return Failure(name, describe(error), case)
    return None


def _no_call(command: Command, masks: Masks | None, fixed: Mapping[str, Any]) -> str:
    tried = seeded_case(command, masks or mask_list(command)[0], fixed, Random(0), 0)
    why = f" (of one: {tried})" if tried and isinstance(tried, str) else ""
    which = f"with the valid masks ({masks.inputs:#b}, {masks.outputs:#b}) " if masks else ""
    return (
        f"no call {which}was found that tensor-auto and a backend accept{why}; "
        "if the command needs particular shapes, declare an example="
    )
