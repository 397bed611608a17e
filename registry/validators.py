"""The questions that nnc asks of a mask rule, answered for declared rules and for functions."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial, reduce
from itertools import combinations
from operator import or_

from .errors import MaskError
from .masks import run, submasks
from .matching import CaseMatcher
from .rules import Case, Rule
from .slots import Slots

MaskFunction = Callable[[int, int], bool]
Pair = tuple[int, int]

SEARCHED_SLOTS = 16
_ARITIES_KEPT = 64


class Validator:
    """A command's mask rule, bound to its slots."""

    accepts: Callable[[int, int, int | None], bool]
    """Whether masks are valid at an arity. If that is None, they are taken to show it."""

    def __init__(self, inputs: Slots, outputs: Slots) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.variadic = bool(inputs.groups or outputs.groups)

    def arity_of(self, inputs: int, outputs: int) -> int:
        """The least arity whose slots hold both masks."""
        return max(
            self.inputs.arity_for(inputs.bit_length()), self.outputs.arity_for(outputs.bit_length())
        )

    def nearest(self, inputs: int, outputs: int, arity: int) -> Pair | None:
        """A valid pair that differs in few bits, if one is found."""
        raise NotImplementedError

    def widest(self, inputs: int, arity: int) -> int | None:
        """The valid output mask with the most slots, if these inputs have one."""
        raise NotImplementedError

    def covers(self, wanted: int, available: int, arity: int) -> Iterator[Pair]:
        """Valid pairs that give `wanted` from `available` inputs: fewest outputs, then inputs."""
        raise NotImplementedError

    def givable(self, arity: int) -> int:
        """The outputs that some valid call may have."""
        return run(self.outputs.count(arity))

    def describe(self) -> list[str]:
        """The valid masks in words, one line for each alternative."""
        raise NotImplementedError


def _cases(rule: Rule, inputs: Slots, outputs: Slots, arity: int) -> tuple[Case, ...]:
    return tuple(clause.case(inputs, outputs, arity) for clause in rule.clauses)


class RuleValidator(Validator):
    """Answers from a `Rule`, in time linear in the masks' width."""

    def __init__(self, inputs: Slots, outputs: Slots, rule: Rule) -> None:
        super().__init__(inputs, outputs)
        self.rule = rule
        self.cases = lru_cache(_ARITIES_KEPT)(partial(_cases, rule, inputs, outputs))
        self.cases(1)  # a misspelt slot fails the declaration, not the first call
        self.accepts = CaseMatcher(self.cases, self.arity_of if self.variadic else None).accepts

    def nearest(self, inputs: int, outputs: int, arity: int) -> Pair | None:
        pairs = [
            (case.closest_inputs(inputs), case.closest_outputs(outputs))
            for case in self.cases(arity)
        ]

        def distance(pair: Pair) -> tuple[int, int]:
            # The caller knows best which outputs are wanted, so inputs change first.
            return (pair[1] ^ outputs).bit_count(), (pair[0] ^ inputs).bit_count()

        return min(pairs, key=distance)

    def widest(self, inputs: int, arity: int) -> int | None:
        masks = [
            case.given | ~case.fixed_outputs
            for case in self.cases(arity)
            if case.closest_inputs(inputs) == inputs
        ]
        return max(masks, key=int.bit_count, default=None)

    def covers(self, wanted: int, available: int, arity: int) -> Iterator[Pair]:
        pairs = [(case.needed, case.closest_outputs(wanted)) for case in self.cases(arity)]
        pairs = [pair for pair in pairs if not pair[0] & ~available and not wanted & ~pair[1]]
        return iter(sorted(pairs, key=lambda pair: (pair[1].bit_count(), pair[0].bit_count())))

    def givable(self, arity: int) -> int:
        return reduce(or_, (case.given | ~case.fixed_outputs for case in self.cases(arity)))

    def describe(self) -> list[str]:
        return [str(clause) for clause in self.rule.clauses]


class FunctionValidator(Validator):
    """Answers by trying masks on a plain `(inputs, outputs) -> bool` function."""

    def __init__(self, inputs: Slots, outputs: Slots, function: MaskFunction) -> None:
        super().__init__(inputs, outputs)
        self.function = function
        self.accepts = self._accepts

    def _accepts(self, inputs: int, outputs: int, arity: int | None) -> bool:
        shown = self.arity_of(inputs, outputs)
        if arity is not None and self.variadic and arity != shown:
            return False
        return not outputs >> self.outputs.count(shown) and bool(self.function(inputs, outputs))

    def nearest(self, inputs: int, outputs: int, arity: int) -> Pair | None:
        input_count, output_count = self.inputs.count(arity), self.outputs.count(arity)
        count = input_count + output_count
        start = inputs & run(input_count) | (outputs & run(output_count)) << input_count
        if count <= SEARCHED_SLOTS:
            candidates = (start ^ flips for flips in submasks(run(count)))
        else:
            ends = [*range(SEARCHED_SLOTS // 2), *range(count - SEARCHED_SLOTS // 2, count)]
            near = [sum(1 << i for i in flip) for n in range(3) for flip in combinations(ends, n)]
            candidates = (start ^ flips for flips in [*near, start ^ run(count)])
        pairs = ((both & run(input_count), both >> input_count) for both in candidates)
        return next((pair for pair in pairs if self.accepts(*pair, arity)), None)

    def widest(self, inputs: int, arity: int) -> int | None:
        count = self.outputs.count(arity)
        masks = submasks(run(count)) if count <= SEARCHED_SLOTS else [run(count)]
        return next((mask for mask in masks[::-1] if self.accepts(inputs, mask, arity)), None)

    def covers(self, wanted: int, available: int, arity: int) -> Iterator[Pair]:
        if self.inputs.count(arity) + self.outputs.count(arity) > SEARCHED_SLOTS:
            raise MaskError(
                f"a validator function is searched up to {SEARCHED_SLOTS} slots; "
                "declare the rule with needs(), or give the command a planner="
            )
        candidates = submasks(available)
        for extra in submasks(run(self.outputs.count(arity)) & ~wanted):
            for inputs in candidates:
                if self.accepts(inputs, wanted | extra, arity):
                    yield inputs, wanted | extra

    def describe(self) -> list[str]:
        return [f"decided by the function {getattr(self.function, '__name__', self.function)}"]
