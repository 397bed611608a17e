"""Finds all that a function can read besides its arguments, so that a change is noticed.

NumPy computes with a closed-over array at once, unseen by the trace, so no array that the function
can reach is known to be safe. The walk follows variables, containers, and the attributes whose
names the code mentions. It does not enter the globals of installed libraries.
"""

import builtins
import operator
import random
import sys
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, partial, partialmethod
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from ...registry.command import Command
from ..derivatives import users_functions
from .data_checks import GENERATORS, data_check, is_data_check, random_state
from .numpy_api.operands import is_traced
from .sources import mentions_of, module_of, origin_of, package_of
from .watching import (
    Cell,
    Check,
    Elements,
    Item,
    Length,
    Reading,
    Watch,
)

_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, slice, object, np.ufunc}
_HELD_BY = {
    partial: ("func", "args", "keywords"),
    partialmethod: ("func", "args", "keywords"),
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    MethodWrapperType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    cached_property: ("func",),
}
# Code that mentions one of these may read any attribute.
_REFLECTION = {"__dict__", "asdict", "astuple", "attrgetter", "getattr", "vars"}
# An object runs its other special methods without the code naming them.
_CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}
_BOOKKEEPING = {"__eq__", "__getstate__", "__hash__", "__repr__", "__setstate__", "__str__"}
_LONGEST_LIST_BY_ITEM = 16


class Reach:
    """What some objects can read, as it is now."""

    def __init__(self, *roots: Any) -> None:
        self.checks: list[Check] = []
        self._roots = roots
        self._pending = deque(roots)
        self._seen: dict[Any, Any] = {}
        self._names = {"__wrapped__"}
        self._unread: list[tuple[Any, set[str]]] = []
        """Objects, each with its attributes that no code has mentioned so far."""
        self._own_package: str | None = None
        self._has_iterator = False
        self._generators: list[Any] = [np.random, random]
        while self._pending:
            while self._pending:
                self._visit(self._pending.popleft())
            self._follow_names()
        self._random_states = [random_state(generator) for generator in self._generators]

    def watch_after_call(self, *more_roots: Any) -> Watch | None:
        """The checks for a call that has just ended; None if no later call would repeat it.

        The counters and logs that the call itself wrote are left out.
        """
        changed = [check for check in self.checks if not check.holds()]
        if (
            any(map(is_data_check, changed))
            or self._random_states != [random_state(each) for each in self._generators]
            or (self._has_iterator and "next" in self._names)
        ):
            return None
        if not changed and not more_roots:
            return Watch(self.checks)
        assigned = {_place_of(check): check for check in changed}
        earlier = set(map(_place_of, self.checks))

        def is_bookkeeping(check: Check) -> bool:
            place = _place_of(check)
            if place in assigned:
                return type(assigned[place].recorded) in (bool, int, float) or (
                    isinstance(check, Elements) or is_traced(check.recorded)
                )
            is_appended = isinstance(check.owner, list) and place not in earlier
            return is_appended and _place_of(Length(check.owner)) in assigned

        checks = Reach(*self._roots, *more_roots).checks
        for check in checks:
            # State that now holds a symbol is lost. The next call must find that out.
            replaced = assigned.get(_place_of(check))
            if replaced and is_traced(check.recorded) and _is_data(replaced.recorded):
                return None
        return Watch(check for check in checks if not is_bookkeeping(check))

    def _add(self, check: Check) -> None:
        self.checks.append(check)
        self._pending.append(check.recorded)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind in _ATOMS or id(value) in self._seen or issubclass(kind, np.generic | np.dtype):
            return
        self._seen[id(value)] = value
        if kind is FunctionType:
            self._visit_function(value)
        elif kind in _HELD_BY:
            self._pending += [getattr(value, name) for name in _HELD_BY[kind]]
        elif issubclass(kind, ModuleType):
            if self._is_users(value):
                self._unread.append((value, {k for k in vars(value) if not k.startswith("__")}))
        elif issubclass(kind, type):
            self._visit_class(value, _BOOKKEEPING)
        elif package_of(kind) == "nnc":
            self._visit_own(value)
        elif issubclass(kind, GENERATORS):
            self._generators.append(value)
        elif check := data_check(value):
            self.checks.append(check)
            if isinstance(value, np.ndarray):
                self._pending += value.flat if value.dtype == object else ()
                self._visit_instance(value)  # a subclass may hold more, such as a mask
        else:
            self._visit_container(value)
            self._visit_instance(value)

    def _visit_function(self, function: FunctionType) -> None:
        for cell in function.__closure__ or ():
            self._add(Cell(cell))
        self._pending += [function.__defaults__, function.__kwdefaults__]
        self._unread.append((function, set(vars(function))))
        home = function.__globals__
        package = str(home.get("__name__")).partition(".")[0]
        origin = origin_of(package, home.get("__file__"))
        if origin != "standard" and self._own_package is None and package not in ("numpy", "scipy"):
            self._own_package = package  # the traced function may itself be installed
        if origin == "user" or package == self._own_package:
            mentions = mentions_of(function.__code__)
            self._names |= mentions.attributes | (mentions.variables & {"next", *_REFLECTION})
            self._pending += [sys.modules.get(name) for name in mentions.modules]
            self.checks.append(Reading(getattr, function, "__code__"))
            for name in mentions.variables:
                if name in home or name not in vars(builtins):
                    self._add(Item(home, name))

    def _visit_own(self, value: Any) -> None:
        """nnc's objects never change, but some wrap a user's function."""
        if isinstance(value, Command):
            self._pending += users_functions(value)
        elif hasattr(type(value), "__nnc_transform__"):
            self._pending.append(value.__wrapped__)

    def _visit_container(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, tuple | frozenset):
            self._pending += value
        elif issubclass(kind, dict | MappingProxyType):
            self.checks.append(Length(value))
            for key in list(value):
                self._add(Item(value, key) if kind is dict else Reading(_get, value, key))
        elif issubclass(kind, list) and len(value) <= _LONGEST_LIST_BY_ITEM:
            # Item by item, a side effect on one leaves the others watched.
            self.checks.append(Length(value))
            for index in range(len(value)):
                self._add(Reading(operator.getitem, value, index))
        elif issubclass(kind, list | set | deque):
            self._add(Elements(value))
        self._has_iterator |= issubclass(kind, Iterator)

    def _visit_instance(self, value: Any) -> None:
        kind = type(value)
        self._visit_class(kind, _BOOKKEEPING | _CONSTRUCTORS)
        attributes = {
            name
            for base in kind.__mro__
            if "__slots__" in vars(base)
            for name, member in vars(base).items()
            if type(member) is MemberDescriptorType
        }
        if kind.__dictoffset__:
            attributes |= vars(value).keys()
            self.checks.append(Length(vars(value)))
        # A library's methods are not read, so they may use any attribute.
        if issubclass(kind, Collection) or any(map(self._is_installed, kind.__mro__)):
            for name in attributes:
                self._read_attribute(value, name)
        else:
            self._unread.append((value, attributes))

    def _visit_class(self, kind: type, skipped: set[str]) -> None:
        for base in kind.__mro__:
            if (id(base), len(skipped)) in self._seen or not self._is_users(module_of(base)):
                continue
            self._seen[id(base), len(skipped)] = base
            for name, member in vars(base).items():
                if name.startswith("__") and type(member) is FunctionType and name not in skipped:
                    self._read_attribute(base, name)
            self._unread.append((base, {name for name in vars(base) if not name.endswith("__")}))

    def _follow_names(self) -> None:
        reads_all = not self._names.isdisjoint(_REFLECTION)
        for owner, unread in self._unread:
            is_wide_open = reads_all and not isinstance(owner, ModuleType | type)
            for name in list(unread if is_wide_open else unread & self._names):
                unread.remove(name)
                self._read_attribute(owner, name)

    def _read_attribute(self, owner: Any, name: str) -> None:
        if isinstance(owner, type):
            self._add(Reading(_class_attribute, owner, name))
        elif type(owner).__dictoffset__ and name in vars(owner):
            self._add(Item(vars(owner), name))
        else:
            self._add(Reading(object.__getattribute__, owner, name))

    def _is_users(self, module: Any) -> bool:
        """Classes that `exec` or a test runner made may have no module."""
        return module is None or self._origin_of(module) == "user"

    def _is_installed(self, kind: type) -> bool:
        module = module_of(kind)
        return module is not None and self._origin_of(module) == "installed"

    def _origin_of(self, module: ModuleType) -> str:
        package = module.__name__.partition(".")[0]
        is_own = package == self._own_package
        return "user" if is_own else origin_of(package, vars(module).get("__file__"))


def watch(*roots: Any) -> Watch:
    """The checks that all which these objects can read stays as it is now."""
    return Watch(Reach(*roots).checks)


def _place_of(check: Check) -> tuple[Any, ...]:
    return type(check) in (Length, Elements), id(check.owner), check.key


def _is_data(value: Any) -> bool:
    return isinstance(value, int | float | np.ndarray | np.generic)


def _get(mapping: Mapping[Any, Any], key: Any) -> Any:
    """Indexing would add the key to a `defaultdict`."""
    return dict.get(mapping, key) if isinstance(mapping, dict) else mapping[key]


def _class_attribute(kind: type, name: str) -> Any:
    return vars(kind)[name]
