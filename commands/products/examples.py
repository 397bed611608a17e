"""Small random calls of the convolutions and pools, for property tests."""

from typing import TYPE_CHECKING, Any

from ...registry.declaration import Example
from ...registry.dtypes import FLOATS, NUMBERS
from ...registry.specs import Shape, TensorSpec
from .windows import Image, windows_over

if TYPE_CHECKING:
    from random import Random


def _windows(random: "Random", **params: Any) -> tuple[Shape, Shape, dict[str, Any]]:
    """An image's sizes, its numbers of windows, and the parameters. Each window has an element."""
    rank = random.choice([1, 2, 2, 3])

    def some(low: int, high: int) -> tuple[int, ...]:
        return tuple(random.randint(low, high) for _ in range(rank))

    kernel, dilations = some(1, 3 - rank // 3), some(1, 2)
    sizes = tuple(
        k * d + more for k, d, more in zip(kernel, dilations, some(0, 4 - rank), strict=True)
    )
    auto_pad = random.choice(["NOTSET"] * 3 + ["SAME_UPPER", "SAME_LOWER", "VALID"])
    pads = tuple(random.randrange(taps) for taps in kernel * 2)
    params |= {
        "kernel_shape": kernel,
        "strides": some(1, 3),
        "pads": pads if auto_pad == "NOTSET" else None,
        "auto_pad": auto_pad,
        "dilations": dilations,
        "format": random.choice(["NCHW", "NHWC"]),
    }
    return sizes, tuple(axis.windows for axis in windows_over(sizes, kernel, params)), params


def convolution_example(first: str, second: str, third: str) -> Example:
    """For the command that takes two of "image", "filters" and "result", and gives the third."""

    def example(random: "Random") -> tuple[list[TensorSpec | None], dict[str, Any]]:
        group, count = random.choice([1, 1, 2, 5]), random.choice([1, 2, 2, 0])
        channels, filters = random.randint(1, 2), group * random.randint(1, 2)
        sizes, windows, params = _windows(random, group=group)
        images = {
            "image": Image(count, group * channels, sizes),
            "filters": Image(filters, channels, params["kernel_shape"]),
            "result": Image(count, filters, windows),
        }
        dtype = random.choice(random.choice([FLOATS, NUMBERS]))
        specs: list[TensorSpec | None] = [
            TensorSpec(images[part].shape(params["format"]), dtype) for part in (first, second)
        ]
        if third != "filters":
            specs.append(random.choice([None, TensorSpec((images[third].channels,), dtype)]))
        return specs, params | ({"output_size": sizes} if third == "image" else {})

    return example


def _pool(random: "Random", dtypes: tuple[str, ...]) -> tuple[TensorSpec, TensorSpec, Any]:
    sizes, windows, params = _windows(random, ceil_mode=random.random() < 0.5)
    count, channels, dtype = random.choice([1, 2, 0]), random.randint(1, 3), random.choice(dtypes)
    x, y = (
        TensorSpec(Image(count, channels, s).shape(params["format"]), dtype)
        for s in (sizes, windows)
    )
    return x, y, params | {"output_size": sizes}


def pool_example(average: bool, transposed: bool = False) -> Example:
    """For a pool, or for the transpose of the average."""

    def example(random: "Random") -> tuple[list[TensorSpec | None], dict[str, Any]]:
        x, y, params = _pool(random, FLOATS if average else random.choice([FLOATS, NUMBERS]))
        if average:
            params["count_include_pad"] = random.random() < 0.5
        if not transposed:
            del params["output_size"]
        return [y if transposed else x], params

    return example


def max_pool_example(transposed: bool) -> Example:
    """For the two commands that take a maximum pool's input and output."""

    def example(random: "Random") -> tuple[list[TensorSpec | None], dict[str, Any]]:
        x, y, params = _pool(random, FLOATS)
        del params["output_size"]
        return [y if transposed else x, x, y], params

    return example
