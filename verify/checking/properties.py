"""What a declaration promises. Each property raises, or returns whether it applied to the case."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...registry.errors import Error
from ...registry.flags import Flags
from ...registry.masks import bits
from ...registry.planner import plan_backward
from ...registry.specs import spec_of
from ..formats import differing
from .cases import Case, Results
from .comparing import CheckError, as_promised, demand_equal, first, place
from .derivative import derivative
from .layouts import LAYOUTS
from .references import reference, reference_shapes

Property = Callable[[Case, Results], bool]
"""From a case and its results."""


def runs(case: Case, results: Results) -> bool:
    """Every valid mask runs."""
    for backend in case.backends():
        case.but(backend=backend).run()
    return True


def tensor_auto(case: Case, results: Results) -> bool:
    """Tensor-auto gives the specs of what the kernel writes."""
    specs = [None if x is None else spec_of(x) for x in case.inputs]
    inferred = case.command.tensor_auto(specs, case.outputs, **case.params)
    shapes = reference_shapes(case)
    fills: list[Any] = [
        (case.blank_outputs(byte), case.run(outputs=case.blank_outputs(byte))) for byte in (1, 2)
    ]
    for slot, (spec, result) in enumerate(zip(inferred, results, strict=True)):
        promise = f"tensor-auto gives {spec} for {case.call.outputs.label(slot)}"
        found = None if result is None else spec_of(result)
        if (spec and (spec.shape, spec.dtype)) != (found and (found.shape, found.dtype)):
            raise CheckError(f"{promise}, but the result is {found}")
        if spec and shapes.get(slot, spec.shape) != spec.shape:
            raise CheckError(f"{promise}, but the reference has shape {shapes[slot]}")
        kept = spec and [~differing(blank[slot], used[slot]) for blank, used in fills]
        if kept and (at := first(kept[0] & kept[1])) is not None:
            raise CheckError(f"{promise}, but the kernel does not write element {list(at)}")
    return True


def unchanged(case: Case, results: Results) -> bool:
    """Inputs keep their bits."""
    inputs = case.fresh_inputs()
    case.run(inputs)
    for slot, (old, new) in enumerate(zip(case.inputs, inputs, strict=True)):
        if isinstance(old, np.ndarray) and (at := first(differing(old, new))) is not None:
            label = case.call.inputs.label(slot)
            raise CheckError(f"{label}{place(at)} changed from {old[at]} to {new[at]}")
    return True


def repeatable(case: Case, results: Results) -> bool:
    """A repeated call gives the same bits, whatever its outputs held."""
    # New outputs hold anything, so they come last: the example of a failure must fail again.
    once, again, over = (case.run(outputs=case.blank_outputs(byte)) for byte in (0, 0, 0x40))
    demand_equal(case, again, once, "on a second call")
    demand_equal(case, over, once, "written over other values than zeros")
    demand_equal(case, results, once, "in a new output")
    return True


def layouts(case: Case, results: Results) -> bool:
    """Strides, alignment and byte order do not matter."""
    differ = as_promised(case)
    for name, layout in LAYOUTS.items():
        inputs, outputs = (
            [layout(x) if isinstance(x, np.ndarray) else x for x in side]
            for side in (case.inputs, case.blank_outputs())
        )
        demand_equal(case, case.run(inputs, outputs), results, f"on {name} arrays", differ)
    return True


def backends(case: Case, results: Results) -> bool:
    """Backends agree."""
    others = [name for name in case.backends() if name != case.backend]
    for name in others:
        found, when = case.but(backend=name).run(), f"on {name} in place of {case.backend}"
        demand_equal(case, found, results, when, as_promised(case))
    return bool(others)


def elementwise(case: Case, results: Results) -> bool:
    """In an element-wise command, an element depends on the same element of the inputs alone."""
    shapes = {spec.shape for spec in (*case.call.inputs, *case.call.outputs) if spec}
    if not (case.command.elementwise and isinstance(case.outputs, int) and len(shapes) == 1):
        return False
    if math.prod(map(int, shapes.pop())) < 2:
        return False

    def some(arrays: Any) -> list[Any]:
        return [None if x is None else x.ravel()[:0:-1].copy() for x in arrays]

    fewer = case.but(inputs=some(case.inputs))
    when = "on all elements but the first, reversed"
    demand_equal(case, fewer.run(), some(results), when, as_promised(case))
    return True


def inplace(case: Case, results: Results) -> bool:
    """An output may be the very tensor of each input that it is declared to reuse."""
    call, applied = case.call, False
    for output, spec in enumerate(call.outputs):
        for slot in bits(case.command.reusable_inputs(output, call.arity)):
            like = call.inputs[slot]
            if spec and like and (spec.shape, spec.dtype) == (like.shape, like.dtype):
                inputs, outputs = case.fresh_inputs(), case.blank_outputs()
                outputs[output] = inputs[slot]
                when = f"with {call.outputs.label(output)} written over {call.inputs.label(slot)}"
                demand_equal(case, case.run(inputs, outputs), results, when, as_promised(case))
                applied = True
    return applied


def passthrough(case: Case, results: Results) -> bool:
    """With PASSTHROUGH, each output of the first input's spec is that input."""
    if Flags.PASSTHROUGH not in case.command.flags or not case.inputs or case.inputs[0] is None:
        return False
    source = case.inputs[0]
    shapes = {spec.shape for spec in case.call.inputs if spec}
    if case.command.elementwise and len(shapes) > 1:
        return False
    alike = [x is not None and spec_of(x) == spec_of(source) for x in results]
    demand_equal(case, results, [source if same else None for same in alike], "despite PASSTHROUGH")
    return any(alike)


def output_ones(case: Case, results: Results) -> bool:
    """With OUTPUT_ONES, every output is all ones."""
    if Flags.OUTPUT_ONES not in case.command.flags:
        return False
    ones = [None if x is None else np.ones_like(x) for x in results]
    demand_equal(case, results, ones, "despite OUTPUT_ONES")
    return True


def null_is_ones(case: Case, results: Results) -> bool:
    """With NULL_IS_ONES, None in slot 0 gives what ones give."""
    if Flags.NULL_IS_ONES not in case.command.flags or not case.inputs or case.inputs[0] is None:
        return False
    source, rest = case.inputs[0], case.inputs[1:]
    others = [x for x in (*rest, *results) if x is not None]
    # Without slot 0, the others must still fix its shape and type.
    if {x.dtype for x in others} != {source.dtype} or all(x is None for x in rest):
        return False
    shapes = [x.shape for x in rest if x is not None]
    if case.command.elementwise and np.broadcast_shapes(*shapes) != source.shape:
        return False
    ones = case.but(inputs=[np.ones_like(source), *rest]).run()
    found = case.but(inputs=[None, *rest]).run()
    demand_equal(case, found, ones, "with None in place of ones", as_promised(case))
    return True


def reads(case: Case, results: Results) -> bool:
    """A slot outside `reads` is not needed, and following a plan changes no gradient."""
    applied = _only(case, results, case.call.input_mask, case.reads, "the declared reads")
    origin, call = case.forward, case.call
    wanted = origin and call.output_mask & origin.command.gradient_mask(call.arity)
    if origin and wanted and not wanted & ~origin.call.input_mask:
        arity = call.arity if origin.command.variadic else None
        masks = {"inputs": origin.call.input_mask, "outputs": origin.call.output_mask}
        plan = plan_backward(origin.command, wanted, arity=arity, **masks)
        if plan.outputs == call.output_mask and not plan.inputs & ~call.input_mask:
            applied |= _only(case, results, plan.inputs, plan.reads, "the plan's reads")
    return applied


def _only(case: Case, results: Results, present: int, read: int, what: str) -> bool:
    """Run without the slots outside `present`, and with other values or specs outside `read`."""
    unread = [slot for slot in bits(case.call.input_mask & ~read) if case.inputs[slot] is not None]
    for stand_in in (spec_of, lambda x: np.full_like(x, 7)) if unread else ():
        inputs = list(case.inputs)
        for slot in unread:
            inputs[slot] = stand_in(inputs[slot]) if present >> slot & 1 else None
        names = case.command.inputs.describe(sum(1 << slot for slot in unread), case.call.arity)
        when = f"without the values of {names}, which {what} leave out"
        lean = case.but(inputs=inputs)
        try:
            if lean.call.outputs != case.call.outputs or _span(lean) != _span(case):
                return False
            found = lean.run()
        except Exception as error:
            raise CheckError(f"{when}: {describe(error)}") from error
        demand_equal(case, found, results, when)
    return bool(unread)


def _span(case: Case) -> Any:
    """The shape that an element-wise call runs over, which a dropped slot may have widened."""
    shapes: Any = [spec.shape for spec in case.call.inputs if spec]
    return case.command.elementwise and np.broadcast_shapes(*shapes)


def describe(error: Exception) -> str:
    """An exception in a line."""
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


PROPERTIES: dict[str, Property] = {
    function.__name__: function
    for function in (
        runs,
        tensor_auto,
        unchanged,
        repeatable,
        layouts,
        backends,
        elementwise,
        inplace,
        passthrough,
        output_ones,
        null_is_ones,
        reads,
        reference,
        derivative,
    )
}
