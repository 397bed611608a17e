"""Holding a command's declaration against its behaviour, with Hypothesis."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import attrs
import numpy as np

from ...registry.catalog import get_command
from ...registry.command import Command
from ...registry.errors import ArgumentError
from ...registry.extras import needs_extra
from .calls import Masks, cases, mask_list
from .cases import Case
from .comparing import CheckError
from .properties import PROPERTIES, describe

with needs_extra("verify"):
    import hypothesis
    from hypothesis import HealthCheck, Phase, Verbosity
    from hypothesis.errors import Unsatisfiable

EXAMPLES = 100
_EXAMPLES_FOR_EACH_MASK = 2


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


def check_command(command: str | Command, *, examples: int = EXAMPLES, seed: int = 0) -> None:
    """Check a command and its backward command. Raises `CheckError`, so it serves as a test."""
    __tracebackhide__ = True
    found = [examine(record, examples=examples, seed=seed) for record in with_backward(command)]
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
def examine(command: str | Command, *, examples: int = EXAMPLES, seed: int = 0) -> Examination:
    """Run each valid mask, then `examples` random calls. Each property fails at most once."""
    record = get_command(command)
    if examples < 1:
        raise ArgumentError(f"examples must be positive, not {examples}")
    valid = mask_list(record)
    found = Examination(record, len(valid))
    if not valid:
        found.failures.append(Failure("runs", "no mask is valid", None))
        return found
    searches = [(masks, _EXAMPLES_FOR_EACH_MASK) for masks in valid]
    for masks, count in [(None, examples), *searches]:
        while failure := _search(found, masks, count, seed):
            found.failures.append(failure)
            if failure.property == "runs":
                return found  # the other properties would only repeat it
    return found


def _search(found: Examination, masks: Masks | None, count: int, seed: int) -> Failure | None:
    """A shrunk failure of a property that has not failed yet."""
    failed = {failure.property for failure in found.failures}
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
    @hypothesis.given(cases(found.command, masks))
    def search(case: Case) -> None:
        # Shrinking keeps to the property that failed first.
        names = [seen[0].property] if seen else [x for x in PROPERTIES if x not in failed]
        failure = _try(case, names, Counter() if seen else found.applied)
        if failure and failure.property in names:
            seen.append(failure)
            raise CheckError(failure.reason)

    try:
        search()
    except Unsatisfiable:
        return Failure("runs", _no_call(masks), None)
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


def _no_call(masks: Masks | None) -> str:
    which = f"with the valid masks ({masks.inputs:#b}, {masks.outputs:#b}) " if masks else ""
    return (
        f"no call {which}was found that tensor-auto and a backend accept; "
        "if the command needs particular shapes, declare an example="
    )
