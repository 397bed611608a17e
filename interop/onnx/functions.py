"""Calls of ONNX functions: a model's own, and the bodies that schemas give for operators."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from onnx import FunctionProto, ModelProto, NodeProto, OperatorSetIdProto, TypeProto, defs, helper

from ...graph.nodes import MAX_NODES
from ...registry.errors import FormatError, LimitError
from . import domain
from .schemas import attributes_of
from .tensors import Tensor
from .values import STANDARD_DOMAINS, quoted, type_code

MAX_DEPTH = 50

Key = tuple[str, str, str]
"""A function's domain, name and overload."""


def key_of(node: NodeProto) -> Key:
    """The function that a node would call."""
    return node.domain, node.op_type, node.overload


def versions_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain. The standard one is ""."""
    return {
        "" if each.domain in STANDARD_DOMAINS else each.domain: each.version for each in imports
    }


def local_functions(model: ModelProto) -> dict[Key, FunctionProto]:
    """A model's functions. Those that recurse, or would expand past a limit, are refused."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    if len(functions) < len(model.functions):
        raise FormatError("it defines a function twice")
    calls = {key: list(map(key_of, function.node)) for key, function in functions.items()}
    sizes: dict[Key, int] = {}
    depths: dict[Key, int] = {}
    try:
        for key in filter(calls.__contains__, TopologicalSorter(calls).static_order()):
            sizes[key] = min(1 + sum(sizes.get(call, 1) for call in calls[key]), MAX_NODES + 1)
            depths[key] = 1 + max((depths.get(call, 0) for call in calls[key]), default=0)
    except CycleError as error:
        raise FormatError(f"its function {quoted(error.args[1][0][1])} calls itself") from None
    if max(depths.values(), default=0) > MAX_DEPTH:
        raise LimitError(f"its functions are nested past the limit of {MAX_DEPTH}")
    called = (key_of(node) for node in model.graph.node if not _runs_itself(node))
    if functions and sum(sizes.get(key, 1) for key in called) > MAX_NODES:
        raise LimitError(f"its functions expand past the limit of {MAX_NODES:,} nodes")
    return functions


def _runs_itself(node: NodeProto) -> bool:
    """Whether a node calls a built-in command, so that nnc has no use for its function."""
    is_marked = any(attribute.name == domain.OWNER for attribute in node.attribute)
    return node.domain == domain.DOMAIN and not is_marked


def has_body(schema: defs.OpSchema | None) -> bool:
    """Whether a schema defines its operator in other operators."""
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))  # type: ignore[attr-defined]


def schema_body(node: NodeProto, opset: int, inputs: Sequence[Tensor | None]) -> FunctionProto:
    """The function that defines a standard node, for inputs of these types."""
    schema = defs.get_schema(node.op_type, opset)
    types = [_type_of(tensor).SerializeToString() for tensor in inputs]
    try:
        if schema.has_function:  # type: ignore[attr-defined]
            body = schema.function_body
        else:
            made = schema.get_context_dependent_function(node.SerializeToString(), types)  # type: ignore[attr-defined]
            body = FunctionProto.FromString(made)
    except (RuntimeError, ValueError) as error:
        raise FormatError(f"ONNX's definition of it refuses the node: {error}") from None
    if not body.node:
        raise FormatError("ONNX's definition of it does not cover these inputs and attributes")
    for formal in attributes_of(node.op_type, opset).values():
        if formal.default_value.type:
            body.attribute_proto.append(formal.default_value)
    function: FunctionProto = body
    return function


def _type_of(tensor: Tensor | None) -> TypeProto:
    if tensor is None:
        return TypeProto()
    known = tensor.values if tensor.operand is None else tensor.operand
    shape = None if known is None else [n if isinstance(n, int) else None for n in known.shape]
    return helper.make_tensor_type_proto(type_code(tensor.dtype), shape)


def nodes_of(function: FunctionProto, call: NodeProto) -> Iterator[NodeProto]:
    """A function's nodes, with the call's attributes in place of the references to them."""
    given: Mapping[str, object] = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
    for node in function.node:
        if not any(attribute.ref_attr_name for attribute in node.attribute):
            yield node
            continue
        copy = NodeProto()
        copy.CopyFrom(node)
        copy.ClearField("attribute")
        for attribute in node.attribute:
            source = given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if source is not None:
                copy.attribute.append(source)
                copy.attribute[-1].name = attribute.name
        yield copy
