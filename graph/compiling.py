"""The passes in their order: from a computation and the specs of a call to something that runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from .assembly import assemble, may_reuse
from .devices import Device, device_of
from .machine import Executable, ProgramRunner
from .nodes import Computation
from .passes.copies import forward_copies
from .passes.deduplicate import deduplicate
from .passes.fold import fold_views
from .passes.fuse import fuse
from .passes.inline import inline
from .passes.lower import lower
from .passes.memory import plan_memory
from .passes.numbers import convert_numbers
from .passes.ones import drop_ones
from .passes.outputs import separate_outputs
from .passes.prune import prune
from .passes.reshapes import move_reshapes
from .passes.rows import fuse_rows
from .passes.schedule import schedule
from .passes.specialize import specialize


def optimize(sized: Computation, device: Device, outputs_given: bool = False) -> Computation:
    """The passes that follow `specialize`. With `outputs_given`, the caller has their memory."""
    computation = inline(sized)
    computation = convert_numbers(computation)
    computation = deduplicate(computation)
    computation = lower(computation, device)
    computation = drop_ones(computation)
    computation = forward_copies(computation)
    computation = separate_outputs(computation, device, outputs_given)
    computation = move_reshapes(computation, outputs_given)
    computation = fold_views(computation)
    computation = prune(computation)
    computation = fuse(computation)
    computation = schedule(computation)
    computation = fuse_rows(computation, device)
    return plan_memory(computation, device, outputs_given)


def compile_computation(
    definition: Computation, given: Mapping[str, Any] | None = None
) -> Executable:
    """What runs on inputs like `given`, a tensor or a spec by name. By default, as declared."""
    given = _declared(definition) if given is None else given
    device = device_of(given.values())
    return assemble(optimize(specialize(definition, given), device), device, outputs_given=False)


def runner_of(
    definition: Computation,
    input_slots: Sequence[int] | None = None,
    output_slots: Sequence[int] | None = None,
) -> ProgramRunner:
    """A runner that writes into given outputs, for a computation whose inputs have sizes.

    Its i-th input is in slot `input_slots[i]`, and its outputs likewise. By default, in slot i.
    """
    device = device_of(())
    final = optimize(specialize(definition, _declared(definition)), device, outputs_given=True)
    inputs = range(len(final.inputs)) if input_slots is None else input_slots
    outputs = range(len(final.outputs)) if output_slots is None else output_slots
    return ProgramRunner(
        assemble(final, device, outputs_given=True),
        inputs,
        outputs,
        may_reuse(final, device, inputs, outputs),
    )


def _declared(definition: Computation) -> dict[str, Any]:
    return {name: definition.specs[value] for name, value in definition.inputs.items()}
