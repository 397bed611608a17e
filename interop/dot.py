"""A planned program in the DOT language of Graphviz."""

from collections.abc import Iterator, Mapping

from ..graph.nodes import Computation, Constant, Node, Value
from ..graph.plans import ProgramPlan
from ..registry.specs import TensorSpec
from ..registry.text import printable

_LONGEST_LINE = 200


def picture(definition: Computation, plan: ProgramPlan) -> str:
    """The graph, with a frame around the nodes of each stage. Names are only ever labels."""
    return "\n".join(_statements(definition, plan)) + "\n"


def _statements(definition: Computation, plan: ProgramPlan) -> Iterator[str]:
    yield "digraph program {"
    yield '  node [fontname="Helvetica", shape=box]; edge [fontname="Helvetica", fontsize=10];'
    yield '  graph [fontname="Helvetica"];'
    sources: dict[Value, str] = {}
    for name, value in definition.inputs.items():
        sources[value] = f"v{value}"
        spec = plan.specs.get(value, definition.specs[value])
        yield f"  v{value} [shape=ellipse, label={_label(name, spec)}];"
    for value, constant in definition.constants.items():
        sources[value] = f"v{value}"
        yield f"  v{value} [shape=plaintext, label={_label(_describe_constant(constant))}];"

    # A node with a part in several stages is drawn in the first.
    undrawn = dict(enumerate(definition.nodes))
    for number, stage in enumerate(plan.stages, 1):
        own = [(position, undrawn.pop(position)) for position in stage.nodes if position in undrawn]
        if own:
            yield f'  subgraph cluster_{number} {{ label="stage {number}: {stage.kind}";'
            yield from (f"    n{i} [label={_node_label(node, plan.specs)}];" for i, node in own)
            yield "  }"
    for position, node in undrawn.items():
        yield f"  n{position} [style=dashed, label={_node_label(node, plan.specs)}];"

    for position, node in enumerate(definition.nodes):
        slots = node.command.inputs
        names = slots.names(slots.arity_for(len(node.inputs)))
        read = set(node.operation.read_slots)
        for slot, value in enumerate(node.inputs):
            if value:
                style = "" if slot in read else ", style=dotted"
                yield f"  {sources[value]} -> n{position} [label={_label(names[slot])}{style}];"
        sources.update(dict.fromkeys(node.outputs, f"n{position}"))
    for number, (name, value) in enumerate(definition.outputs.items()):
        label = _label(name, plan.specs[value])
        yield f"  o{number} [shape=ellipse, peripheries=2, label={label}];"
        yield f"  {sources[value]} -> o{number};"
    yield "}"


def _describe_constant(constant: Constant) -> str:
    """A number by its value, and anything larger by its spec."""
    if isinstance(constant, int | float):
        return str(constant)
    if isinstance(constant, TensorSpec) or constant.ndim:
        return str(TensorSpec(constant.shape, constant.dtype))
    return str(constant[()])


def _node_label(node: Node, specs: Mapping[Value, TensorSpec]) -> str:
    return _label(
        node.command.name.removesuffix("_forward"),
        *(f"{name}={value!r}" for name, value in node.params.items()),
        *(specs[value] for value in node.outputs if value in specs),
    )


def _label(*lines: object) -> str:
    return '"' + "\\n".join(_as_text(str(line)) for line in lines) + '"'


def _as_text(line: str) -> str:
    if len(line) > _LONGEST_LINE:
        line = f"{line[:_LONGEST_LINE]}..."
    # Graphviz expands \N and the like, and HTML entities, even inside quotes.
    return printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
