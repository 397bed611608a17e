"""Other libraries, run as the probe protocol asks.

Forward is the command's reference in the library's own functions. Backward is the library's
automatic differentiation of that, or for NumPy, which has none, the backward reference.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ...registry.errors import ArgumentError, Error
from ...registry.extras import needs_extra
from ...runtime.tensors import Array
from ..oracle.evaluating import reference_of
from ..oracle.operands import FUNCTION_NAMES
from ..oracle.plain import PLAIN
from .probe import observe
from .protocol import REPEATS, Pass, Subject, shapes

Backward = Callable[[], Sequence[Any]]
Forward = Callable[[Subject, list[Array]], tuple[Sequence[Any], Backward]]
"""From the operands: the outputs, and a function that gives a gradient for each input."""


class _Library:
    """PyTorch or JAX as the `xp` of a reference. Their functions may want tensors, not numbers."""

    def __init__(self, module: Any, like: Any, **renamed: Any) -> None:
        self._module, self._like, self._renamed = module, like, renamed

    def __getattr__(self, name: str) -> Any:
        found = self._renamed.get(name) or getattr(self._module, name)
        return partial(self._call, name, found) if name in FUNCTION_NAMES else found

    def _call(self, name: str, function: Any, *args: Any, **kwargs: Any) -> Any:
        if all(type(x) in (int, float) for x in args):
            return float(getattr(PLAIN, name)(*args, **kwargs))
        if name not in ("power", "clip"):
            full = self._module.full_like
            args = tuple(full(self._like, x) if type(x) in (int, float) else x for x in args)
        return function(*args, **kwargs)


def _numpy(subject: Subject, given: list[Array]) -> tuple[Sequence[Any], Backward]:
    outputs = reference_of(subject.command, subject.params)(given[: subject.input_count])

    def backward() -> Sequence[Any]:
        assert subject.plan
        slots = subject.read_slots(given, outputs)
        return reference_of(subject.plan.command, subject.params)(slots)

    return outputs, backward


def _torch(subject: Subject, given: list[Array]) -> tuple[Sequence[Any], Backward]:
    with needs_extra("bench"):
        torch = import_module("torch")
    # NumPy and PyTorch do not know each other's bfloat16, so the memory is shared as integers.
    dtype, signed = subject.format.dtype, f"int{8 * subject.format.dtype.itemsize}"
    tensors = [torch.from_numpy(x.view(signed)).view(getattr(torch, dtype.name)) for x in given]
    inputs = [x.requires_grad_() for x in tensors[: subject.input_count]]
    renamed = {"power": torch.pow, "rint": torch.round, "equal": torch.eq}
    xp = _Library(torch, tensors[0], **renamed, astype=lambda x, name: x.to(getattr(torch, name)))
    outputs = [
        y.to(inputs[0].dtype) for y in reference_of(subject.command, subject.params)(inputs, xp)
    ]

    def arrays(values: Sequence[Any]) -> list[Array]:
        shared = (x.detach().contiguous().view(getattr(torch, signed)) for x in values)
        return [x.numpy().view(dtype) for x in shared]

    def backward() -> Sequence[Any]:
        seeds = tensors[subject.input_count :]
        return arrays(
            torch.autograd.grad(outputs, inputs, seeds, retain_graph=True, materialize_grads=True)
        )

    return arrays(outputs), backward


def _jax(subject: Subject, given: list[Array]) -> tuple[Sequence[Any], Backward]:
    with needs_extra("bench"):
        jax = import_module("jax")
    reference = reference_of(subject.command, subject.params)
    with jax.enable_x64():
        inputs = [jax.numpy.asarray(x) for x in given[: subject.input_count]]
        xp = _Library(jax.numpy, inputs[0], erf=jax.lax.erf, erfc=jax.lax.erfc)
        outputs, pull_back = jax.vjp(lambda *x: tuple(reference(x, xp)), *inputs)

    def backward() -> Any:
        with jax.enable_x64():
            return pull_back(tuple(map(jax.numpy.asarray, given[subject.input_count :])))

    return outputs, backward


PEERS: dict[str, Forward] = {"numpy": _numpy, "torch": _torch, "jax": _jax}


def run_peer(subject: Subject, operands: Sequence[Array], library: str) -> Iterator[Pass]:
    """The protocol's passes, in one of `PEERS`."""
    for number, shape in enumerate(shapes(len(operands[0]))):
        given = [column.reshape(shape).copy() for column in operands]
        with _running(subject, library):
            outputs, backward = PEERS[library](subject, given)
        for repeat in range(REPEATS):
            with _running(subject, library):
                gradients = subject.gradients(backward()) if subject.plan else []
            yield observe(subject, number, repeat, [*outputs, *gradients], operands, given)


@contextmanager
def _running(subject: Subject, library: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except Error:
        raise
    except (AttributeError, TypeError, RuntimeError) as error:
        message = f"{library} cannot run the reference: {error}"
        raise subject.command.blame(ArgumentError(message)) from error
