"""Learns what a definition's record can promise, from traces of its body on sample specs.

A body may branch on its parameters and on which inputs are present. Where the samples cannot
cover those branches, the record promises less.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from random import Random
from typing import Any, NamedTuple

import numpy as np

from ...registry.catalog import builtin
from ...registry.command import Command
from ...registry.declaration import Example
from ...registry.dimensions import names_in
from ...registry.inference import SlotSpecs, common_shape
from ...registry.parameters import Param
from ...registry.specs import TensorSpec, spec_of
from ..graph import Graph
from ..nodes import Node, Value
from ..symbols import Symbol
from ..tracing.numbers import TracedNumber, numbers_of
from .bodies import declare_inputs
from .definition import Definition, TracedGradients
from .traced_gradients import GradientTrace

_MOST_VARIANTS = 32
_MOST_INPUTS_TOLD_APART = 6
"""Past this, all gradients get one set of reads, since each could double the rule's clauses."""

_SAMPLE_ARITY = 2
_SAMPLE_SHAPES = [(4, 4), (4,), (4, 4, 4), (4, 4, 4, 4), (3,), (3, 3), ()]

Reads = dict[str, list[list[str]]]
"""For each input as it is declared, the sets of slots that can serve its gradient."""


class Sample(NamedTuple):
    """A call to trace."""

    specs: Sequence[TensorSpec | None]
    params: Mapping[str, Any]


def survey(
    definition: Definition, params: Mapping[str, Param], example: Example | None
) -> tuple[int, bool]:
    """The number of a body's results, and whether it is element-wise."""
    variants = _variants(definition, params)
    count = 1
    for sample in _samples(definition, params, example, *variants[0]):
        if traced := _trace(definition, sample):
            count = len(traced[1])
            break
    # A number may change the arithmetic, but hardly its kind. An axis or a name may well.
    known = all(len(_values(param)) > 1 or param.type in (int, float) for param in params.values())
    return count, known and len(variants) <= _MOST_VARIANTS and all(
        _is_elementwise(definition, *variant) for variant in variants
    )


def reads_of(body: TracedGradients, forward: Command) -> Reads | None:
    """What each gradient reads in any variant of the call, or None if samples cannot tell."""
    definition, params = body.definition, forward.params
    variants = _variants(definition, params)
    covered = all(len(_values(param)) > 1 or param.type is float for param in params.values())
    if forward.variadic or not covered or len(variants) > _MOST_VARIANTS:
        return None
    operands = forward.inputs.declared
    from_inputs: dict[str, set[str]] = {word: set() for word in operands}
    with_results: dict[str, set[str]] = {word: set() for word in operands}
    for variant in variants:
        samples = _samples(definition, params, forward.example, *variant)
        found = next(filter(None, (_reads_in(body, forward, each) for each in samples)), None)
        if found is None:
            return None
        for word, (first, second) in found.items():
            from_inputs[word] |= first
            with_results[word] |= second
    if len(operands) > _MOST_INPUTS_TOLD_APART:
        from_inputs = with_results = dict.fromkeys(operands, set().union(*from_inputs.values()))
    in_order = [*operands, *forward.outputs.names()].index
    reads: Reads = {}
    for word in operands:
        first, second = from_inputs[word], with_results[word]
        choices = [first] if first <= second else [first, second]
        reads[word] = [sorted(choice, key=in_order) for choice in choices]
    return reads


def _values(param: Param) -> Sequence[Any]:
    """The values to try for a parameter: all of them if they are few."""
    if choices := getattr(param.type, "choices", None):
        values = list(choices)
    elif param.type is bool:
        values = [False, True]
    elif param.type is float and param.default is None:
        values = [1.0]
    else:
        return [(1.0 if param.type is float else 1) if param.required else param.default]
    return [*values, None] if param.default is None else values


def _variants(
    definition: Definition, params: Mapping[str, Param]
) -> list[tuple[Sequence[bool], dict[str, Any]]]:
    """Which inputs are present, and the parameters. The list stops just past the limit."""
    count, optional = (
        definition.inputs.count(_SAMPLE_ARITY),
        definition.inputs.optional(_SAMPLE_ARITY),
    )
    presence = [(True, False) if optional >> slot & 1 else (True,) for slot in range(count)]
    choices = product(*presence, *map(_values, params.values()))
    return [
        (choice[:count], dict(zip(params, choice[count:], strict=True)))
        for choice, _ in zip(choices, range(_MOST_VARIANTS + 1), strict=False)
    ]


def _samples(
    definition: Definition,
    declared: Mapping[str, Param],
    example: Example | None,
    present: Sequence[bool],
    params: Mapping[str, Any],
) -> Iterator[Sample]:
    """Calls of one variant, of which the body may accept some."""
    if example:
        specs, drawn = example(Random(0))
        if len(specs) == len(present):
            specs = [
                x if x is None or isinstance(x, TensorSpec) else spec_of(np.asarray(x))
                for x in specs
            ]
            chosen = [spec if there else None for spec, there in zip(specs, present, strict=True)]
            fixed = {name: v for name, v in drawn.items() if len(_values(declared[name])) == 1}
            yield Sample(chosen, {**params, **fixed})
    for shape in _SAMPLE_SHAPES:
        yield Sample([TensorSpec(shape, "float64") if there else None for there in present], params)


def _trace(definition: Definition, sample: Sample) -> tuple[Graph, list[Value]] | None:
    graph = Graph(definition.stabilize)
    try:
        inputs = [graph.operand_of(value) for value in declare_inputs(graph, sample.specs)]
        return graph, [graph.value_of(x) for x in definition.results(inputs, sample.params)]
    except Exception:  # the body may be for other shapes or types, and a real call will show why
        return None
    finally:
        graph.ended = True


def _is_elementwise(definition: Definition, present: Sequence[bool], params: Any) -> bool:
    # With names for sizes, a body that uses a size cannot pass for one that uses a constant.
    specs = [
        TensorSpec((f"m{slot}", f"n{slot}"), "float64") if there else None
        for slot, there in enumerate(present)
    ]
    if not any(specs) or not (traced := _trace(definition, Sample(specs, params))):
        return False
    graph, results = traced
    shape = common_shape(SlotSpecs.of(specs, "input", definition.inputs, _SAMPLE_ARITY))
    if not all(value and graph.specs[value].shape == shape for value in results):
        return False
    computation = graph.computation({str(v): Symbol(graph, v) for v in results})
    return all(_is_pointwise(node) for node in computation.nodes) and not any(
        computation.specs[value].shape for value in computation.constants
    )


def _is_pointwise(node: Node) -> bool:
    """Whether each element of a node's result is the same in any tensor that holds its inputs."""
    uses_a_size = any(names_in(tuple(v for name, v in node.params.items() if name != "shape")))
    return (node.command.elementwise or node.command is builtin("fill")) and not uses_a_size


def _reads_in(
    body: TracedGradients, forward: Command, sample: Sample
) -> dict[str, tuple[set[str], set[str]]] | None:
    """For each gradient, the inputs that it reads; and what it reads if it has the results too."""
    if not (traced := _trace(body.definition, sample)):
        return None
    results = [traced[0].specs[value] for value in traced[1]]
    graph, absent = Graph(), [None] * len(sample.specs)
    slots = [
        graph.operand_of(v) for v in declare_inputs(graph, [*results, *sample.specs, *results])
    ]
    params = {
        name: TracedNumber.argument(graph, name, value) if isinstance(value, float) else value
        for name, value in sample.params.items()
    }
    try:
        trace = GradientTrace(graph, body, slots, absent, params)
        pairs = zip(trace.results, slots[-len(results) :], strict=True)
        given = {y: slot.value for y, slot in pairs if isinstance(slot, Symbol)}
        names = dict(zip(trace.operands, forward.inputs.declared, strict=True))
        names.pop(0, None)
        alone = {word: trace.gradients({value}, {}) for value, word in names.items()}
        helped = {word: trace.gradients({value}, given) for value, word in names.items()}
    except Exception:
        return None
    if numbers_of(graph).pinned:  # another value may take another branch
        return None
    found = {}
    for slot, word in enumerate(forward.inputs.declared):
        if sample.specs[slot]:
            first = {name for name in alone if not alone[name][slot]}
            second = {name for name in helped if not helped[name][slot]}
            found[word] = first, first if second == first else second | set(forward.outputs.names())
    return found
