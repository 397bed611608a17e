"""Checks on the elements of arrays, tables and tensors, and on the state of random generators."""

import array
import mmap
import pickle
import random
from typing import Any

import numpy as np

from .fingerprints import fingerprint
from .sources import package_of
from .watching import Check, Contents, Reading, is_frozen

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)

_ELEMENTS = object()
"""The key of a check on the elements of a table or a tensor."""


def data_check(value: Any) -> Check | None:
    """The one check that covers all elements, if this is data."""
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return Contents(value, _is_constant(value))
    packages = set(map(package_of, kind.__mro__))
    if "pandas" in packages and hasattr(kind, "to_numpy"):
        return Reading(_table_fingerprint, value, _ELEMENTS)
    if "torch" in packages and hasattr(kind, "__dlpack__"):
        return Reading(_torch_fingerprint, value, _ELEMENTS)
    if issubclass(kind, bytearray | array.array | memoryview):
        return Reading(lambda data, _: hash(bytes(data)), value, _ELEMENTS)
    return None


def is_data_check(check: Check) -> bool:
    """Whether `data_check` made it."""
    return isinstance(check, Contents) or check.key is _ELEMENTS


def _is_constant(value: Any) -> bool:
    """Whether an array is read-only, down to the memory that it stands on."""
    owner = value
    while isinstance(owner, np.ndarray):
        owner = owner.base
    # A PyTorch tensor, say, may still write what it lent as a read-only array.
    is_private = owner is None or isinstance(owner, bytes | mmap.mmap)
    return is_frozen(value) and (is_private or package_of(type(owner)) == "nnc")


def _table_fingerprint(table: Any, _: Any) -> int:
    """pandas replaces its arrays as it likes, so they are asked for each time."""
    columns = [column for _, column in table.items()] if table.ndim == 2 else [table]
    arrays = [np.asarray(column) for column in columns]
    contents = [_hash_of_objects(a) if a.dtype == object else fingerprint(a) for a in arrays]
    return hash((*contents, *map(id, getattr(table, "axes", ()))))


def _hash_of_objects(column: Any) -> int:
    try:
        return hash(tuple(column.tolist()))
    except TypeError:
        return hash(str(column.tolist()))


def _torch_fingerprint(tensor: Any, _: Any) -> int:
    plain = tensor.detach().cpu().resolve_neg().resolve_conj().to_dense()
    return fingerprint((plain.float() if "bfloat16" in str(plain.dtype) else plain).numpy())


def random_state(generator: Any) -> Any:
    """What changes when a generator, or the module `random` or `np.random`, is drawn from."""
    if generator is random or type(generator) is random.Random:
        return generator.getstate()
    if isinstance(generator, random.SystemRandom):
        return object()
    return pickle.dumps(np.random.get_state() if generator is np.random else generator)
