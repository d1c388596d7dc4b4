"""The places that a speculative run may change: variables, the items and attributes of objects, and arrays."""

from __future__ import annotations

import collections
import math
import operator
from collections.abc import Iterable
from types import CellType, MemberDescriptorType
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.ownership import same_bits
from fad.core.tracing import Tracer, snapshot
from fad.transforms.regions.aliases import STALE, make_stale
from fad.transforms.regions.obstacles import Obstacle

UNBOUND: Any = type("Unbound", (), {})()
"""The value of a variable or an attribute that is not set."""

_UNORDERED = (set, collections.deque)


def _slots(kind: type) -> dict[str, Any]:
    members = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    return {name: x for found in members for name, x in found.items() if type(x) is MemberDescriptorType}


def _slot_value(member: Any, x: Any) -> Any:
    try:
        return member.__get__(x)
    except AttributeError:
        return UNBOUND


def fields_of(x: Any) -> Any:
    """A copy of what a container or an object holds, as a list or a dict. An object's slots are keyed by descriptor."""
    if isinstance(x, (list, tuple, *_UNORDERED)):
        return list(x)
    if isinstance(x, dict):
        return dict(x)
    own = dict(object.__getattribute__(x, "__dict__")) if type(x).__dictoffset__ else {}
    return own | {member: _slot_value(member, x) for member in _slots(type(x)).values()}


def _set_field(x: Any, key: Any, value: Any) -> None:
    if isinstance(x, list | dict):
        x[key] = value
    elif type(key) is not MemberDescriptorType:
        object.__getattribute__(x, "__dict__")[key] = value
    elif value is not UNBOUND:
        key.__set__(x, value)
    elif _slot_value(key, x) is not UNBOUND:
        key.__delete__(x)


def set_fields(x: Any, fields: Any) -> None:
    """The inverse of `fields_of`."""
    if isinstance(x, (list, *_UNORDERED)):
        x.clear()
        (x.update if isinstance(x, set) else x.extend)(fields)
        return
    if list(fields_of(x)) != list(fields):  # otherwise a loop over the dict is not disturbed
        (x if isinstance(x, dict) else object.__getattribute__(x, "__dict__") if type(x).__dictoffset__ else {}).clear()
    for key, value in fields.items():
        _set_field(x, key, value)


class Place:
    """Holds one value. `born` is the time at which it was made, if that is known, and otherwise 0."""

    key: Any
    born: float
    name = "a variable"

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def whole(self) -> Place:
        """What a journal saves before this place is set."""
        return self

    def changes(self, old: Any) -> Iterable[Place]:
        """The parts of this place that no longer hold what they did."""
        return () if self.get() is old else (self,)


class Variable(Place):
    def __init__(self, cell: CellType, name: str, born: float) -> None:
        self.cell, self.name, self.key, self.born = cell, name, id(cell), born

    @override
    def get(self) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:
            return UNBOUND

    @override
    def set(self, value: Any) -> None:
        self.cell.cell_contents = value
        if value is UNBOUND:
            del self.cell.cell_contents


class Outcome(Place):
    """An attribute of a block, such as the value that it returns. Only that block's own runs save it."""

    born = math.inf

    def __init__(self, block: object, name: str) -> None:
        self.block, self.attribute, self.key, self.name = block, name, (id(block), name), "the result"

    @override
    def get(self) -> Any:
        return getattr(self.block, self.attribute)

    @override
    def set(self, value: Any) -> None:
        setattr(self.block, self.attribute, value)


class Fields(tuple[Any]):
    """The value of `Contents`: one list or dict."""


class Contents(Place):
    """All the items of a container, or all the attributes of an object."""

    def __init__(self, holder: Any, born: float) -> None:
        self.holder, self.key, self.born, self.name = holder, id(holder), born, f"a {type(holder).__name__}"

    @override
    def get(self) -> Any:
        return Fields([fields_of(self.holder)])

    @override
    def set(self, value: Any) -> None:
        set_fields(self.holder, value[0])

    @override
    def changes(self, old: Any) -> Iterable[Place]:
        before, now = old[0], fields_of(self.holder)
        keys: Any = range(len(now)) if type(now) is list else list(now)
        if len(now) != len(before) or (type(now) is dict and keys != list(before)):
            changed = None
        elif type(now) is list and not any(map(operator.is_not, now, before)):
            return ()
        else:
            changed = [Item(self, key) for key in keys if now[key] is not before[key]]
        if isinstance(self.holder, _UNORDERED) and changed != []:
            raise Obstacle(f"it changes {self.name}")
        return (self,) if changed is None else changed


class Item(Place):
    """One item of a list or a dict, or one attribute."""

    def __init__(self, contents: Contents, field: Any) -> None:
        self.contents, self.field, self.key, self.born = contents, field, (contents.key, field), contents.born
        self.name = f"{getattr(field, '__name__', field)!r} of {contents.name}"

    @override
    def get(self) -> Any:
        holder = self.contents.holder
        return holder[self.field] if type(holder) is list else fields_of(holder).get(self.field, UNBOUND)

    @override
    def set(self, value: Any) -> None:
        _set_field(self.contents.holder, self.field, value)

    @override
    def whole(self) -> Place:
        return self.contents


class Storage(Place):
    """The elements of a traced array that is not a view."""

    name = "an array"

    def __init__(self, root: Tracer) -> None:
        self.root, self.key, self.born = root, id(root), root._born

    @override
    def get(self) -> Any:
        value = snapshot(self.root)
        if self.root._view is not None:
            raise Obstacle("a library holds the memory of an array")
        return value

    @override
    def set(self, value: Any) -> None:
        root = self.root
        root._owner, root._inner, root._tag, root._view = value._owner, value._inner, value._tag, None
        root._version += 1

    @override
    def changes(self, old: Any) -> Iterable[Place]:
        now = self.get()
        if type(now._inner) is np.ndarray and type(old._inner) is np.ndarray and now._tag is None is old._tag:
            return () if same_bits(now._inner, old._inner) else (self,)
        is_same = now._owner is old._owner and now._tag is old._tag and now._inner is old._inner
        return () if is_same else (self,)

    def is_stale(self) -> bool:
        return self.root._owner is STALE

    def make_stale(self) -> None:
        make_stale(self.root)
