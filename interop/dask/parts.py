"""Builds the program that one block runs, from its results back to the arrays that it takes."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from ...graph.builder import Builder
from ...graph.nodes import ABSENT, Computation, Node, Value
from ...graph.symbols import Symbol
from ...registry.catalog import BUILTIN, builtin
from ...registry.dimensions import as_integer
from ...registry.dtypes import FLOATS
from ...registry.specs import TensorSpec
from .axes import signature_of
from .chunks import Chunking, Chunks
from .tasks import pinned


class Cut(NamedTuple):
    """An axis that is cut as one axis of the grid of blocks is, in `factor` times its sizes."""

    grid_axis: int
    factor: int


Layout = tuple[Cut | None, ...]
"""How a block takes each axis of a tensor. None takes it whole."""
Piece = tuple[Value, Layout]


class Step(NamedTuple):
    """A node as one block runs it."""

    node: Node
    inputs: tuple[Layout, ...]
    outputs: tuple[Layout, ...]
    is_share: bool = False
    """Whether it gives this block's share of a sum across blocks."""


def grid_chunks(chunks: Chunks) -> tuple[Chunks, int]:
    """The smallest chunks of the same proportions, and how many times larger these are."""
    factor = 1 if None in chunks else math.gcd(*chunks)
    return tuple(size and size // factor for size in chunks), factor


class Part:
    """What a block needs for some results, which are all cut by one grid.

    A result that follows from no Dask array is computed from the inputs. Any other takes such
    values as given, unless it needs only a block of one, which may be far smaller.
    """

    def __init__(self, chunking: Chunking, results: Sequence[Value]) -> None:
        self._chunking, self._whole, self._results = chunking, chunking.graph, results
        self._is_lazy = results[0] in chunking.chunks
        self._graph = Builder(stabilize=False)
        self._made: dict[Piece, Value] = {}
        self.taken: list[Piece] = []
        """The tensor behind each input of `computation`."""
        self.layouts: dict[Value, Layout] = {}
        """That of each result."""
        last_steps = {value: self._last_step(value) for value in results}
        made = {step: self._add(step) for step in self._steps_before(last_steps)}
        outputs = {}
        for value, step in last_steps.items():
            slot = step.node.outputs.index(value)
            self.layouts[value] = step.outputs[slot]
            outputs[str(value)] = Symbol(self._graph, made[step][slot])
        self.computation: Computation = self._graph.computation(outputs)

    def _last_step(self, value: Value) -> Step:
        node = self._whole.producers[value]
        assert node
        by_label = self._chunking.labels.get(node, {})
        cuts = {
            label: (Cut(axis, grid_chunks(chunks)[1]), None if None in chunks else sum(chunks))
            for axis, (label, chunks) in enumerate(by_label.items())
        }
        step = self._step(node, cuts)
        assert step
        return step._replace(is_share=value in self._chunking.sums)

    def _step(self, node: Node, cuts: Mapping[Hashable, tuple[Cut, Any]]) -> Step | None:
        """`cuts` has, for some labels, the cut of an axis and its size. Others may be multiples."""
        signature = signature_of(node, self._whole) if cuts else None
        sides = []
        for side, values in enumerate((node.inputs, node.outputs)):
            layouts = []
            for slot, value in enumerate(values):
                shape = self._whole.specs[value].shape if value else ()
                layout: list[Cut | None] = [None] * len(shape)
                for axis, label in enumerate(signature[side][slot] if signature and value else ()):  # type: ignore[index]
                    if label in cuts and shape[axis] != 1:
                        cut, size = cuts[label]
                        if isinstance(size, int) and isinstance(shape[axis], int):
                            if cut.factor * shape[axis] % size:
                                return None
                            cut = cut._replace(factor=cut.factor * shape[axis] // size)
                        layout[axis] = cut
                layouts.append(tuple(layout))
            sides.append(tuple(layouts))
        return Step(node, sides[0], sides[1])

    def _step_for(self, value: Value, layout: Layout) -> Step | None:
        """The step that makes this piece of a value. None if the block must be given it."""
        node, chunking = self._whole.producers[value], self._chunking
        if node is None or value in chunking.sums:
            return None
        if not any(layout):
            return self._step(node, {}) if value in chunking.chunks or not self._is_lazy else None
        signature = signature_of(node, self._whole)
        if signature is None:
            return None
        labels, shape = signature.outputs[node.outputs.index(value)], self._whole.specs[value].shape
        cuts = {label: (cut, n) for label, cut, n in zip(labels, layout, shape, strict=True) if cut}
        return None if None in cuts else self._step(node, cuts)

    def _steps_before(self, last_steps: Mapping[Value, Step]) -> list[Step]:
        """All steps in their order. The pieces that none makes become inputs."""
        steps, unvisited, seen = dict.fromkeys(last_steps.values()), [*last_steps.values()], set()
        while unvisited:
            later = unvisited.pop()
            for slot in self._chunking.taken_slots(later.node):
                piece = later.node.inputs[slot], later.inputs[slot]
                if piece in seen:
                    continue
                seen.add(piece)
                if (step := self._step_for(*piece)) is None:
                    self._made[piece] = self._take(piece)
                elif step not in steps:
                    steps[step] = None
                    unvisited.append(step)
        return sorted(steps, key=lambda step: max(step.node.outputs))

    def _take(self, piece: Piece) -> Value:
        constant = self._whole.constants.get(piece[0])
        if constant is not None and not getattr(constant, "ndim", 0):
            return self._graph.value_of(constant)
        spec = self._spec(piece)
        self.taken.append(piece)
        return self._graph.input(f"x{len(self.taken)}", spec.shape, spec.dtype, spec.format).value

    def _spec(self, piece: Piece) -> TensorSpec:
        spec: TensorSpec = self._whole.specs[piece[0]]
        shape = [
            as_integer(f"block{cut.grid_axis}") * cut.factor if cut else size
            for size, cut in zip(spec.shape, piece[1], strict=True)
        ]
        return attrs.evolve(spec, shape=shape)

    def _add(self, step: Step) -> tuple[Value, ...]:
        node, graph = step.node, self._graph
        taken, command, params = self._chunking.taken_slots(node), node.command, dict(node.params)
        inputs = [
            self._made[piece]
            if slot in taken
            else piece[0] and graph.placeholder(self._spec(piece))
            for slot, piece in enumerate(zip(node.inputs, step.inputs, strict=True))
        ]
        if command.registry is BUILTIN and "shape" in params and not command.is_backward:
            params["shape"] = self._spec((node.outputs[0], step.outputs[0])).shape
        if command.registry is BUILTIN and step.is_share:
            if command.stem not in ("reduce_sum", "reduce_mean"):
                # A product in float64 would take twice as long, and its own sums are in float32.
                least = "float32" if command.stem in ("gemm", "convolution_filter") else "float64"
                inputs = [self._widened(value, least) for value in inputs]
            elif self._whole.specs[node.outputs[0]].dtype in FLOATS:
                command, params = builtin("reduce_sum"), params | {"dtype": "float64"}
        made = graph.append(pinned(command), inputs, node.operation.output_mask, params)
        if not step.is_share:
            self._made.update(zip(zip(node.outputs, step.outputs, strict=True), made, strict=True))
        return made

    def _widened(self, value: Value, dtype: str) -> Value:
        spec = self._graph.specs[value]
        if value == ABSENT or spec.weak or spec.dtype not in FLOATS or spec.dtype == "float64":
            return value
        wide = self._graph.placeholder(attrs.evolve(spec, dtype=dtype))
        if value in self._graph.placeholders:
            return wide
        return value if spec.dtype == dtype else self._graph.stretch(value, wide)
