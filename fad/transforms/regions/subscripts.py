"""The staging versions of the hooks for subscripts. They add lists, slices and masks whose indices are traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fad.capture.origins import INSTALLED, USER, origin_of_class
from fad.capture.runtime import hooks
from fad.core.tracing import ARRAY, Tracer
from fad.transforms.regions import slicing
from fad.transforms.regions.effects import MUTABLE
from fad.transforms.regions.lists import buffer_for, item_at
from fad.transforms.regions.obstacles import Obstacle
from fad.transforms.regions.ragged import Ragged, refuse
from fad.transforms.regions.stager import Stager, speculating

_ARRAYS = (Tracer, np.ndarray, Ragged)


def _is_ragged(stager: Stager, x: Any, key: Any) -> bool:
    if type(x) not in _ARRAYS or (type(x) is Tracer and x._kind is not ARRAY) or x.dtype.kind not in "biufc":
        return False
    return slicing.is_ragged_key(stager, x, key)


def length_of(stager: Stager, x: Any) -> Any:
    """`len(x)`, which may be traced."""
    if type(x) is Ragged:
        return x.shape[0]
    return (
        stager.buffers[id(x)].length.get()
        if id(x) in stager.buffers
        else len(hooks.opening(x) if type(x) is list else x)
    )


def getitem(x: Any, key: Any) -> Any:
    if (stager := speculating()) is None:
        return hooks.getitem(x, key)
    if _is_ragged(stager, x, key):
        return slicing.subscript(stager, x, key)
    if type(x) in (list, tuple) and slicing.is_index(key):
        if id(x) in stager.buffers:
            return stager.buffers[id(x)].get(key)
        if stager.is_dynamic(key):
            return item_at(stager, x, key)
    found = hooks.getitem(x, key)
    if type(x) is list and type(key) is slice:
        stager.created(found)
    return found


def _setitem(stager: Stager, x: Any, key: Any, value: Any) -> None:
    if _is_ragged(stager, x, key):
        slicing.store(stager, x, key, value)
    elif type(value) is Ragged and type(x) in _ARRAYS:
        refuse("an assignment to an array of fixed length")
    elif type(x) is list and slicing.is_index(key) and (id(x) in stager.buffers or stager.is_dynamic(key)):
        if (buffer := buffer_for(stager, x, value, appends=False)) is None:
            raise Obstacle("it stores into a new list at an index that varies")
        buffer.set(key, value)
    elif (
        type(x) in _ARRAYS or type(x) in MUTABLE or origin_of_class(type(x)) in (USER, INSTALLED) or stager.tolerates()
    ):
        hooks.target(x)[key] = value
    else:
        raise Obstacle(f"it stores into a {type(x).__name__}")


class _Target:
    __slots__ = ("stager", "x")

    def __init__(self, stager: Stager, x: Any) -> None:
        self.stager, self.x = stager, x

    def __setitem__(self, key: Any, value: Any) -> None:
        _setitem(self.stager, self.x, key, value)


def target(x: Any) -> Any:
    return hooks.target(x) if (stager := speculating()) is None else _Target(stager, x)


def updating(x: Any, key: Any, operation: Callable[[Any, Any], Any], is_count: bool) -> Callable[[Any], Any]:
    if (stager := speculating()) is None or (type(x) is dict and is_count):
        return hooks.updating(x, key, operation, is_count)
    if _is_ragged(stager, x, key) and not slicing.is_index_array(x, key):
        part = slicing.subscript(stager, x, key, to_write=True)
        if type(part) is Ragged or isinstance(part, np.ndarray):
            return lambda value: operation(part, value)
    old = getitem(x, key)
    return lambda value: _setitem(stager, x, key, operation(old, value))
