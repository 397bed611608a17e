"""Tells kernels such as gemm's of their constants, and of the element-wise pass that follows."""

from collections import Counter
from collections.abc import Mapping

import attrs

from ...registry.masks import mask_of
from ..devices import Device
from ..nodes import Computation, Node, Value
from ..operations import Fused, Sized, Sweep, Tailored, extent_of, sizes_of

_MOST_MEMBERS = 32
"""An epilogue's registers share the cache with the kernel's own data."""


def tailor(computation: Computation, device: Device) -> Computation:
    """A kernel that takes an epilogue moves to where that stood, so the nodes stay scheduled."""
    kernels = {
        node.outputs[0]: node
        for node in computation.nodes
        if type(node.operation) is Sized and device.tailors(node.operation)
    }
    if not kernels:
        return computation
    reads = Counter(value for node in computation.nodes for value in node.inputs)
    reads.update(computation.outputs.values())
    read_once = {value: node for value, node in kernels.items() if reads[value] == 1}
    epilogues = [_as_epilogue(node, read_once, computation, device) for node in computation.nodes]
    taken = {epilogue.inputs[0] for epilogue in epilogues if epilogue}
    nodes = []
    for node, epilogue in zip(computation.nodes, epilogues, strict=True):
        if epilogue:
            nodes.append(_tailored(kernels[epilogue.inputs[0]], epilogue, computation))
        elif node.outputs[0] not in taken:
            nodes.append(_tailored(node, None, computation) if node.outputs[0] in kernels else node)
    return attrs.evolve(computation, nodes=tuple(nodes))


def _as_epilogue(
    node: Node, kernels: Mapping[Value, Node], computation: Computation, device: Device
) -> Node | None:
    """The node with a kernel's result as its first input, if that kernel can run it."""
    operation, specs = node.operation, computation.specs
    if type(operation) is not Fused or operation.reduction:
        return None
    sweeps = [member.operation for member in operation.members]
    if len(sweeps) > _MOST_MEMBERS or any(isinstance(s, Sweep) and s.missing_axes for s in sweeps):
        return None
    for result in reversed(node.inputs):
        if result in kernels and extent_of(sizes_of(specs[result])) == operation.extent:
            others = [value for value in node.inputs if value != result]
            tensors = [specs[value] for value in (*others, *node.outputs)]
            if device.takes_epilogue(kernels[result], tensors):
                return node._replace(inputs=(result, *others))
    return None


def _tailored(kernel: Node, epilogue: Node | None, computation: Computation) -> Node:
    operation = kernel.operation
    assert isinstance(operation, Sized)
    constants = mask_of(value in computation.constants for value in kernel.inputs)
    if not (constants or epilogue):
        return kernel
    tailored = Tailored.of(operation.call, operation.reads, constants=constants, epilogue=epilogue)
    if epilogue:
        return Node(tailored, kernel.inputs + epilogue.inputs[1:], epilogue.outputs)
    return kernel._replace(operation=tailored)
