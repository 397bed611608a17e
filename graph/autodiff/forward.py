"""Forward mode: tangents, from the same backward commands as reverse mode."""

from collections.abc import Mapping, Sequence

from ...registry.flags import Flags
from ..builder import Builder
from ..nodes import ABSENT, Node, Value
from .jacobians import Jacobians, added, conformed, filled, no_body, seed_count
from .paths import Path, Same, Step
from .reverse import gradients


def tangents(
    graph: Builder, targets: Sequence[Value], sources: Sequence[Value], given: Sequence[Value]
) -> list[Value]:
    """The tangent of each target, or `ABSENT` for zeros. Each given one has its source's spec."""
    path = Path(graph, sources, targets)
    jacobians = Jacobians(path)
    known: dict[Value, Value] = {}

    def accumulate(values: Sequence[Value], terms: Sequence[Value]) -> None:
        for value, term in zip(values, terms, strict=True):
            if term:
                known[value] = added(graph, [known[value], term] if value in known else [term])

    accumulate(sources, given)
    for step in path.steps:
        slots = [slot for slot in path.varying_slots(step) if step.inputs[slot] in known]
        if slots:
            accumulate(
                step.outputs, _push(jacobians, step, {s: known[step.inputs[s]] for s in slots})
            )
    return [known.get(value, ABSENT) for value in targets]


def _push(jacobians: Jacobians, step: Step, moving: Mapping[int, Value]) -> Sequence[Value]:
    """The tangent of each of a step's outputs, from those of some input slots."""
    if isinstance(step, Same):
        return [moving[0]]
    graph, needed = jacobians.graph, jacobians.path.needed
    if step.command.is_backward:
        return _through_backward_kernel(graph, step, moving)
    if step.command.elementwise:
        return [
            _through_elementwise(jacobians, step, moving, slot) if value in needed else ABSENT
            for slot, value in enumerate(step.outputs)
        ]
    # The gradients are linear in their seeds. Differentiating them by the seeds transposes them.
    seeds = [filled(graph, 0, value) if value in needed else ABSENT for value in step.outputs]
    pulled = jacobians.pull_back(step, seeds, list(moving))
    found = iter(gradients(graph, pulled, list(moving.values()), list(filter(None, seeds))))
    return [seed and next(found) for seed in seeds]


def _through_elementwise(
    jacobians: Jacobians, node: Node, moving: Mapping[int, Value], output: int
) -> Value:
    graph = jacobians.graph
    if Flags.PASSTHROUGH in jacobians.plan(node, list(moving)).command.flags:
        terms = [conformed(graph, tangent, node.outputs[output]) for tangent in moving.values()]
    else:
        terms = [jacobians.push_elementwise(node, *each, output) for each in moving.items()]
    return added(graph, terms)


def _through_backward_kernel(
    graph: Builder, node: Node, moving: Mapping[int, Value]
) -> Sequence[Value]:
    """A backward command is linear in its seeds, so it carries their tangents as it does them."""
    count = seed_count(node)
    if max(moving) >= count:
        raise no_body(node.command)
    seeds = [
        moving.get(slot) or (seed and filled(graph, 0, seed))
        for slot, seed in enumerate(node.inputs[:count])
    ]
    slots = [*seeds, *node.inputs[count:]]
    return graph.append(node.command, slots, node.operation.output_mask, node.params)
