"""The passes in their order: from a computation and the specs of a call to something that runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from .assembly import executable_of, may_reuse
from .devices import Device, device_for
from .machine import Executable, ProgramRunner
from .nodes import Computation, Value
from .passes.copies import forward_copies
from .passes.deduplicate import deduplicate
from .passes.fold import fold_views
from .passes.fuse import fuse
from .passes.inline import inline
from .passes.lower import lower
from .passes.memory import plan_memory
from .passes.numbers import convert_numbers
from .passes.ones import drop_ones
from .passes.outputs import separate_outputs, write_outputs_last
from .passes.prune import prune
from .passes.rematerialize import rematerialize
from .passes.reshapes import move_reshapes
from .passes.rows import fuse_rows
from .passes.schedule import schedule
from .passes.specialize import specialize
from .passes.tailor import tailor


def optimize(
    sized: Computation,
    device: Device,
    outputs_given: bool = False,
    numbers: Mapping[Value, Any] | None = None,
) -> Computation:
    """The passes that follow `specialize`.

    Args:
        sized: What `specialize` returned.
        device: Where the tensors are.
        outputs_given: Whether the caller has the outputs' memory.
        numbers: The values of weak inputs, if one is too large or too small for its usual type.
    """
    # After these, no node runs by a body, takes a Python number or repeats another.
    computation = inline(sized)
    computation = convert_numbers(computation, numbers or {})
    computation = deduplicate(computation)

    # Each node is now a sweep, a view or a kernel. Whatever would keep sweeps apart goes, and the
    # outputs get their copies only once the needless ones are gone. These passes leave dead nodes.
    computation = lower(computation, device)
    computation = drop_ones(computation)
    computation = forward_copies(computation)
    computation = separate_outputs(computation, device, outputs_given)
    computation = move_reshapes(computation, outputs_given)
    computation = fold_views(computation)
    computation = rematerialize(computation)
    computation = prune(computation)

    # Ever larger units form: sweeps into passes, passes along rows, and a kernel with the pass
    # that follows it. Only `fuse` breaks the order of the nodes, which `schedule` mends.
    computation = fuse(computation)
    computation = schedule(computation)
    computation = fuse_rows(computation, device)
    computation = tailor(computation, device)

    # Lifetimes follow from the final order, so memory comes last.
    if outputs_given:
        computation = write_outputs_last(computation, device)
    return plan_memory(computation, device, outputs_given)


def compile_computation(
    definition: Computation, given: Mapping[str, Any] | None = None
) -> Executable:
    """What runs on inputs like `given`, a tensor or a spec by name. By default, as declared."""
    given = _declared(definition) if given is None else given
    return _compile(specialize(definition, given), device_for(given.values()), False)[1]


def runner_of(
    definition: Computation,
    input_slots: Sequence[int] | None = None,
    output_slots: Sequence[int] | None = None,
) -> ProgramRunner:
    """A runner that writes into given outputs, for a computation whose inputs have sizes.

    Its i-th input is in slot `input_slots[i]`, and its outputs likewise. By default, in slot i.
    """
    device = device_for(())
    final, executable = _compile(specialize(definition, _declared(definition)), device, True)
    inputs = range(len(final.inputs)) if input_slots is None else input_slots
    outputs = range(len(final.outputs)) if output_slots is None else output_slots
    return ProgramRunner(executable, inputs, outputs, may_reuse(final, device, inputs, outputs))


def _compile(
    sized: Computation, device: Device, outputs_given: bool
) -> tuple[Computation, Executable]:
    def for_numbers(operands: Sequence[Any]) -> Executable:
        given = zip(sized.inputs.values(), operands, strict=True)
        numbers = {
            value: x for value, x in given if sized.specs[value].weak and type(x) in (int, float)
        }
        return executable_of(optimize(sized, device, outputs_given, numbers), device, outputs_given)

    final = optimize(sized, device, outputs_given)
    executable = executable_of(final, device, outputs_given)
    executable.fall_back_on(for_numbers)
    return final, executable


def _declared(definition: Computation) -> dict[str, Any]:
    return {name: definition.specs[value] for name, value in definition.inputs.items()}
