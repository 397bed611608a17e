"""A tape-based autodiff on three calls of nnc: `validate`, `plan_backward` and `execute`.

It knows no derivative. The plan of each command says which tensors its backward call reads, and the
tape keeps those alone; for the others, a `TensorSpec` is enough.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

import nnc


@dataclass(eq=False)
class Tensor:
    """An array. `key` names it on the tape, and is None if it needs no gradient."""

    array: Any
    key: object = None


@dataclass
class Record:
    """What one backward call needs."""

    plan: nnc.Plan
    saved: list[Any]
    """Every slot after the gradient: an array, a spec or None."""
    params: dict[str, Any]
    operand_keys: list[object]
    result_key: object


def variable(values: Any) -> Tensor:
    """A tensor that gets a gradient."""
    return Tensor(np.asarray(values, np.float64), object())


class Tape:
    """Runs commands that have one output, and remembers how to run them backward."""

    def __init__(self) -> None:
        self.records: list[Record] = []

    def call(self, command: str, *operands: Tensor, **params: Any) -> Tensor:
        """Run a command."""
        verdict = nnc.validate(command, inputs=(1 << len(operands)) - 1, outputs=0b1)
        if not verdict:
            raise ValueError(verdict.reason)
        arrays = [operand.array for operand in operands]
        (result,) = nnc.execute(command, arrays, 0b1, **params)

        wanted = sum(1 << slot for slot, x in enumerate(operands) if x.key is not None)
        if not wanted:
            return Tensor(result)
        plan = nnc.plan_backward(command, wanted, arity=len(operands))
        saved = [_keep(plan, slot, array) for slot, array in enumerate([*arrays, result], 1)]
        self.records.append(Record(plan, saved, params, [x.key for x in operands], object()))
        return Tensor(result, self.records[-1].result_key)

    def gradients(self, y: Tensor, variables: list[Tensor]) -> list[Any]:
        """The gradient of the sum of `y` for each variable."""
        found = {y.key: np.ones_like(y.array)}
        for record in reversed(self.records):
            if record.result_key not in found:
                continue
            slots = [found.pop(record.result_key), *record.saved]
            terms = nnc.execute(record.plan.command, slots, record.plan.outputs, **record.params)
            for key, term in zip(record.operand_keys, terms, strict=True):
                if key is not None:
                    found[key] = (
                        nnc.execute("ewsum", [found[key], term])[0] if key in found else term
                    )
        return [found.get(x.key, np.zeros_like(x.array)) for x in variables]


def _keep(plan: nnc.Plan, slot: int, array: Any) -> Any:
    if plan.reads >> slot & 1:
        return array
    return nnc.TensorSpec(array.shape, array.dtype) if plan.inputs >> slot & 1 else None


def main() -> None:
    """Differentiate sum(log(exp(a) + b) / b), where b is broadcast."""
    a, b = variable([[0, 1], [2, 3]]), variable([1, 2])
    tape = Tape()
    logarithm = tape.call("ewlog", tape.call("ewsum", tape.call("ewexp", a), b))
    y = tape.call("reduce_sum", tape.call("ewdiv", logarithm, b))
    for name, gradient in zip(("da", "db"), tape.gradients(y, [a, b]), strict=True):
        print(f"{name} = {gradient.round(6).tolist()}")


if __name__ == "__main__":
    main()
