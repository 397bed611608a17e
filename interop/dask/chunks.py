"""Follows the chunks of Dask arrays through a graph, and finds the sums across blocks."""

import math
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from ...graph.builder import Builder
from ...graph.nodes import Node, Value
from ...registry.dimensions import names_in
from ...registry.errors import ArgumentError, Error, ShapeError
from .axes import Signature, signature_of

Chunks = tuple[Any, ...]
"""The size of each block along one axis. None stands for a size that Dask does not know."""

UNKNOWN_SIZES = "Dask does not know some of the sizes: call compute_chunk_sizes()"


class Chunking:
    """How each value that follows from a Dask array is cut into blocks."""

    def __init__(self, graph: Builder, nodes: Sequence[Node], lazy: Mapping[Value, Any]) -> None:
        self.graph = graph
        self.chunks: dict[Value, list[Chunks | None]] = {
            value: [_cut(chunks) for chunks in array.chunks] for value, array in lazy.items()
        }
        """For each axis of each lazy value. None if it is whole."""
        self.labels: dict[Node, dict[Hashable, Chunks]] = {}
        """For each node that takes a lazy value, the chunks of the labels that are cut."""
        self.sums: set[Value] = set()
        """The values that are sums across blocks."""
        self.levels: dict[Value, int] = dict.fromkeys(lazy, 0)
        """How many sums across blocks must end, one after another, before a value has a block."""
        for node in nodes:
            try:
                self._follow(node)
            except Error as error:
                raise node.command.blame(error) from None

    def taken_slots(self, node: Node) -> list[int]:
        """The slots that need a tensor: those that are read, and those of unknown shape."""
        return [
            slot
            for slot, value in enumerate(node.inputs)
            if value
            and value not in self.graph.placeholders
            and (node.operation.reads >> slot & 1 or any(names_in(self.graph.specs[value].shape)))
        ]

    def _follow(self, node: Node) -> None:
        slots = [slot for slot in self.taken_slots(node) if node.inputs[slot] in self.chunks]
        if not slots:
            return
        signature = signature_of(node, self.graph)
        by_label = self.labels[node] = {}
        for slot in slots:
            for axis, chunks in enumerate(self.chunks[node.inputs[slot]]):
                label = signature.inputs[slot][axis] if signature else None
                if chunks and label is None:
                    raise _needs_whole(node, slot, axis)
                if chunks:
                    by_label[label] = _common(by_label.get(label, chunks), chunks)
        if not node.command.elementwise and any(None in chunks for chunks in by_label.values()):
            raise ShapeError(UNKNOWN_SIZES)
        lazy = [node.inputs[slot] for slot in slots]
        level = max(self.levels[value] + (value in self.sums) for value in lazy)
        for slot, value in enumerate(node.outputs):
            if value:
                self.levels[value] = level
                self._follow_to(value, slot, node, signature, by_label)

    def _follow_to(
        self,
        value: Value,
        slot: int,
        node: Node,
        signature: Signature | None,
        by_label: Mapping[Hashable, Chunks],
    ) -> None:
        shape = self.graph.specs[value].shape
        self.chunks[value] = [None] * len(shape)
        if signature is None:
            return
        summed = set(by_label)
        for axis, (label, size) in enumerate(zip(signature.outputs[slot], shape, strict=True)):
            if label in by_label and size != 1:
                summed.discard(label)
                self.chunks[value][axis] = _scaled(by_label[label], size)
        # A gradient whose size is unknown may turn out to be a sum, unless all inputs share it.
        if node.command.is_backward and any(names_in(shape)):
            others = [self.graph.specs[other].shape for other in node.inputs if other]
            if {*names_in(tuple(others))} != {*names_in(shape)}:
                raise ShapeError(UNKNOWN_SIZES)
        if summed and not signature.sums:
            axes = (
                (each, labels.index(label))
                for each, labels in enumerate(signature.inputs)
                for label in summed.intersection(labels)
            )
            raise _needs_whole(node, *next(axes))
        if summed:
            self.sums.add(value)


def _cut(chunks: Sequence[Any]) -> Chunks | None:
    if len(chunks) == 1 or sum(chunks) <= 1:
        return None
    return (None,) * len(chunks) if math.isnan(sum(chunks)) else tuple(chunks)


def _common(first: Chunks, second: Chunks) -> Chunks:
    """The chunks that are cut wherever either is."""
    if first == second:
        return first
    if None in first or None in second:
        raise ShapeError(f"Dask cannot align the arrays' chunks. {UNKNOWN_SIZES}")
    cuts = sorted({0, *accumulate(first), *accumulate(second)})
    return tuple(end - start for start, end in pairwise(cuts))


def _scaled(chunks: Chunks, size: Any) -> Chunks:
    """The same cuts on an axis of that size. A reshape may have merged others into it."""
    if None in chunks:
        if isinstance(size, int):
            raise ShapeError(f"Dask cannot tell whether a size is {size}. {UNKNOWN_SIZES}")
        return chunks
    total = sum(chunks)
    if any(chunk * size % total for chunk in chunks):
        raise ShapeError(f"the chunks {chunks[:8]} do not cut an axis of {size} between its rows")
    return tuple(chunk * size // total for chunk in chunks)


def _needs_whole(node: Node, slot: int, axis: int) -> Error:
    slots = node.command.inputs
    name = slots.names(slots.arity_for(len(node.inputs)))[slot]
    return ArgumentError(
        f"it does not treat the elements along axis {axis} of input {name} apart, so it cannot run "
        "block by block; rechunk that axis to one chunk, or call .compute() first"
    )
