"""The kernels of the pools. Images in any other form are copied to the one that the loops take."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...registry.calls import Call
from ...registry.dtypes import FLOATS
from ...runtime.cpu.buffers import empty
from ...runtime.cpu.copying import as_dense, copy_into
from ...runtime.cpu.levels import Target
from ...runtime.kernels import Builds, Kernel
from ...runtime.runners import PythonRunner, Runner
from ...runtime.tensors import NUMPY_DTYPES, Array
from .windows import Window, channels_first, image_in, pool_windows

# Vectors run along the channels, along the images too if those are few, or else along the rows.
FEW_LANES = 16
LONG_ROW = 100

_SIGN = np.int64(-(2**63))


class Pooling:
    """One kind of call. Its methods take dense images, with channels last, in the working type."""

    def __init__(self, call: Call, image: tuple[Any, int], target: Target) -> None:
        format = call.params["format"]
        shape = image_in(*image, format)
        self.target, self.result_type = target, call.outputs.required(0).dtype
        unused = 3 - len(shape.sizes)
        axes = [Window(1, 1, 1, 1, 1, 0, 0)] * unused + pool_windows(shape.sizes, call.params)
        images, channels, *spatial = channels_first(2 + len(shape.sizes), format)
        self.groups: tuple[list[int], ...]
        """The axes that the loops take as images, as spatial ones, and as channels."""
        if shape.images * shape.channels < FEW_LANES or (
            format == "NCHW" and axes[-1].windows >= LONG_ROW
        ):
            self.groups = [images, channels], spatial, []
        elif shape.channels < FEW_LANES:
            self.groups = [], spatial, [images, channels]
        else:
            self.groups = [images], spatial, [channels]
        self.order = [axis for group in self.groups for axis in group]
        self.loop = partial(
            target.load(f"{__package__}.pool_loops").pool,
            axes=axes,
            threaded=target.threaded,
            with_pads=call.params.get("count_include_pad", False),
        )

    def as_five_axes(self, dense: Array) -> Array:
        """The array as the loops see it."""
        start = len(self.groups[0])
        end = start + len(self.groups[1])
        sizes = (1, 1, *dense.shape[start:end])[-3:]
        return dense.reshape(math.prod(dense.shape[:start]), *sizes, math.prod(dense.shape[end:]))

    def run(self, method: Callable[..., None], dtype: str, inputs: Any, outputs: Any) -> None:
        """Call `method(self, *inputs, result)` on arrays in the loops' form."""
        sources = [as_dense(x.transpose(self.order), dtype, self.target) for x in inputs]
        result = output = outputs[0].transpose(self.order)
        flags = output.flags
        if not (output.dtype == NUMPY_DTYPES[dtype] and flags.c_contiguous and flags.aligned):
            result = empty(output.shape, dtype)
        method(self, *map(self.as_five_axes, [*sources, result]))
        if result is not output:
            copy_into(output, result, self.target)

    def maximum(self, x: Array, y: Array) -> None:
        """The loops compare integers as signed, so uint64 gets its top bit flipped and back."""
        if self.result_type in FLOATS:
            self.loop("maximum", values=x, result=y)
        elif self.result_type != "uint64":
            self.loop("integer maximum", values=x, result=y, lowest=np.iinfo(self.result_type).min)
        else:
            self.loop("integer maximum", values=x.view(np.int64) ^ _SIGN, result=y, lowest=_SIGN)
            y.view(np.int64)[...] ^= _SIGN

    def mean(self, x: Array, y: Array) -> None:
        """The average pool."""
        self.loop("mean", values=x, result=y)

    def spread_mean(self, x: Array, y: Array) -> None:
        """Its transpose."""
        self.loop("spread mean", values=x, result=y)

    def mean_at_maxima(self, values: Array, x: Array, y: Array, z: Array) -> None:
        """The maximum pool's derivative."""
        self.loop("mean at maxima", values=values, result=z, source_keys=x, result_keys=y)

    def spread_to_maxima(self, values: Array, x: Array, y: Array, z: Array) -> None:
        """Its transpose."""
        shares = empty(y.shape, "float64")
        self.loop("shares", values=values, result=shares, source_keys=x, result_keys=y)
        self.loop("spread shares", values=shares, result=z, source_keys=y, result_keys=x)


class Pool(Kernel):
    """Runs a method of `Pooling`. The unpooled image is in that input slot, or else the output."""

    def __init__(self, method: Callable[..., None], image_slot: int | None, target: Target) -> None:
        self.method, self.image_slot, self.target = method, image_slot, target

    def prepare(self, call: Call, reads: int) -> Runner:
        image = (call.outputs, 0) if self.image_slot is None else (call.inputs, self.image_slot)
        pooling = Pooling(call, image, self.target)
        dtype = pooling.result_type
        if dtype not in FLOATS:
            dtype = "uint64" if dtype == "uint64" else "int64"
        elif dtype not in ("float32", "float64"):
            # A sum goes straight from float64 to the 16-bit floats, so that it is rounded once.
            dtype = "float32" if self.method is Pooling.maximum else "float64"
        return PythonRunner(partial(pooling.run, self.method, dtype), len(call.inputs), 1, {})


max_pool_forward = Builds(Pool, Pooling.maximum, 0)
max_pool_transpose_forward = Builds(Pool, Pooling.spread_to_maxima, 1)
max_pool_tangent_forward = Builds(Pool, Pooling.mean_at_maxima, 1)
average_pool_forward = Builds(Pool, Pooling.mean, 0)
average_pool_transpose_forward = Builds(Pool, Pooling.spread_mean, None)
