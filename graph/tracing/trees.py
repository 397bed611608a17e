"""Nested dicts, lists and tuples, as a flat list of leaves and a structure."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ...registry.errors import ArgumentError
from .refusals import refusal

_DICTS = (dict, OrderedDict, defaultdict)


class Structure(NamedTuple):
    """A tree without its leaves. None is a tree that has none."""

    kind: type | None
    """The type of the container; None for a leaf."""
    children: tuple["Structure", ...] = ()
    keys: tuple[Any, ...] | None = None
    factory: Any = None
    """That of a `defaultdict`."""

    def assemble(self, items: list[Any]) -> Any:
        """The container that holds these items."""
        kind: Any = self.kind
        if self.keys is not None:
            pairs = zip(self.keys, items, strict=True)
            return defaultdict(self.factory, pairs) if kind is defaultdict else kind(pairs)
        if kind is type(None):
            return None
        return kind(items) if kind in (tuple, list) else tuple.__new__(kind, items)

    def __str__(self) -> str:
        if self.kind is None or self.kind is type(None):
            return "None" if self.kind else "*"
        labels = [f"{key!r}: " for key in self.keys] if self.keys else [""] * len(self.children)
        items = (f"{label}{child}" for label, child in zip(labels, self.children, strict=True))
        return f"{self.kind.__name__}({', '.join(items)})"


LEAF = Structure(None)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves in order, and the structure."""
    leaves: list[Any] = []
    return leaves, _structure_of(tree, leaves)


def _structure_of(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    if kind in _DICTS:
        children = tuple([_structure_of(item, leaves) for item in tree.values()])
        return Structure(kind, children, tuple(tree), getattr(tree, "default_factory", None))
    if kind in (tuple, list) or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        return Structure(kind, tuple([_structure_of(item, leaves) for item in tree]))
    if tree is None:
        return Structure(kind)
    leaves.append(tree)
    return LEAF


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The tree that has these leaves."""
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure.kind is None:
        return next(leaves)
    return structure.assemble([_build(child, leaves) for child in structure.children])


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The tree with `function` applied to each leaf."""
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def leaves_like(structure: Structure, tree: Any, label: str) -> list[Any]:
    """The leaves of a tree that must have this structure, though its keys may be in any order."""
    found = flatten(tree)[1]
    if structure.kind is None and tree is not None:
        return [tree]
    if structure.keys is not None and set(structure.keys) == set(found.keys or ()):
        items = [tree[key] for key in structure.keys]
    elif structure.keys is None and found.keys is None and found.kind and structure.kind:
        items = list(tree or ())
    else:
        items = None
    if items is None or len(items) != len(structure.children):
        raise refusal(f"{label} must be nested as {structure}, not as {found}", ArgumentError)
    pairs = zip(structure.children, items, strict=True)
    return [leaf for child, item in pairs for leaf in leaves_like(child, item, label)]
