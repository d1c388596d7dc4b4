"""Learns what a compiled function does with foreign arrays, by calling it on plain stand-ins for its arguments."""

from __future__ import annotations

import enum
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fad.array.adapters import adapter_for
from fad.array.holders import TRACED, held_by
from fad.array.operands import operand
from fad.array.subclasses import attributes_of, is_overridden_type, is_subclass, with_data
from fad.core import tree
from fad.core.errors import UnsupportedError
from fad.core.tracing import ARRAY, WEAK, Tracer, example
from fad.core.values import class_of, data_of, is_number

Mapper = Callable[[Callable[[Any], Any], Any], Any]
"""`mapped(f, x)` applies `f` to each foreign array in the argument `x`."""


class Role(enum.Enum):
    ITSELF = "the result is the argument"
    WRAPPED = "the result went through the argument's `__array_wrap__`"
    FINALISED = "the result has the argument's class, and was finalised from it"
    NEW = "the result has the argument's class, and was finalised from nothing"


ITSELF, WRAPPED, FINALISED, NEW = Role


def plain_copy(x: Any) -> Any:
    """A plain copy of an array or a tracer. Where no value is known, it is one that linear algebra accepts."""
    if type(x) is not Tracer:
        return x.copy("K") if type(x) is np.ndarray else x
    if (value := example(x)) is None:
        value = np.eye(*x.shape[-2:]) if x.ndim > 1 and x.dtype.kind in "fc" else x.dtype.kind in "fc"
    value = np.array(np.broadcast_to(value, x.shape), x.dtype, order="C")
    return value if x._kind is ARRAY else value.item() if x._kind is WEAK else value[()]


def _quietly(f: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return f(*args, **kwargs)


class _Probe(np.ndarray):
    """Stands in for a foreign array. Its subclasses, one for each array, record how a result came by its class."""

    position: int
    role = NEW

    def __array_finalize__(self, template: Any) -> None:
        self.role = FINALISED if type(template) is type(self) else NEW

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        new = np.asarray(array).view(type(self))
        new.role = WRAPPED
        return new


_PROBES: dict[tuple[int, float], Any] = {}


def classes_of_results(
    original: Any, args: Sequence[Any], kwargs: Mapping[str, Any], others: Sequence[Any], mapped: Mapper
) -> dict[int, tuple[Role, int]]:
    """For each leaf of the result that takes its class from one of `others`: how, and the position of that one."""

    def probe(x: Any) -> Any:
        key = next(i for i, other in enumerate(others) if other is x), getattr(x, "__array_priority__", 0.0)
        if key not in _PROBES:
            _PROBES[key] = type("Probe", (_Probe,), {"position": key[0], "__array_priority__": key[1]})
        new = np.asarray(plain_copy(data_of(x) if is_subclass(type(x)) else operand(x))).view(_PROBES[key])
        new.role = ITSELF
        return new

    given = mapped(probe, tuple(args)), {name: mapped(probe, x) for name, x in kwargs.items()}
    try:
        result = _quietly(original, *tree.map(plain_copy, given))
    except (ValueError, IndexError) as error:
        name = class_of(others[0]).__name__
        raise UnsupportedError(
            f"{original.__name__} of a {name} is not supported with these traced values. Pass np.asarray(x)"
        ) from error
    return {i: (x.role, x.position) for i, x in enumerate(tree.leaves(result)) if issubclass(type(x), _Probe)}


def _real(x: Any) -> Any:
    if not is_subclass(type(x)):
        return plain_copy(x)
    real = with_data(x, np.asarray(plain_copy(data_of(x))))
    attributes_of(real).update({name: plain_copy(part) for name, part in attributes_of(real).items()})
    return real


def succeeds(original: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether NumPy's function takes plain copies of these arguments."""
    try:
        _quietly(original, *tree.map(_real, (tuple(args), {key: x for key, x in kwargs.items() if key != "out"})))
    except Exception:
        return False
    return True


def keeps_meaning(
    original: Any, args: Sequence[Any], kwargs: Mapping[str, Any], is_foreign: Callable[[Any], bool]
) -> bool:
    """Whether `original` returns a foreign type for these arguments, or other values than for their bare numbers."""
    leaves, structure = tree.flatten((tuple(args), {name: x for name, x in kwargs.items() if name != "out"}))
    is_data = [is_number(x) or is_foreign(x) or isinstance(x, str | type | np.dtype | slice) for x in leaves]
    owner = type(original.__self__) if hasattr(original, "__self__") else original
    if not all(is_data) or "random" in f"{getattr(owner, '__module__', '')}{getattr(original, '__module__', '')}":
        return False  # a trial would run a callback, or draw random numbers
    if any(is_foreign(x) and not is_subclass(type(x)) and held_by(x) == TRACED for x in leaves):
        return False  # it has no plain stand-in, and SciPy converts any array that is not an ndarray
    try:
        results = tree.leaves(_quietly(original, *tree.unflatten(structure, list(map(_real, leaves)))))
        if any(is_foreign(x) or not (is_overridden_type(type(x)) or adapter_for(x)) for x in results):
            return True
        if not any(is_subclass(type(x)) for x in leaves):
            return False
        bare = [np.asarray(plain_copy(data_of(x))) if is_subclass(type(x)) else plain_copy(x) for x in leaves]
        others = tree.leaves(_quietly(original, *tree.unflatten(structure, bare)))
    except Exception:  # the override raises its own errors
        return False
    return any(is_number(a) and not np.array_equal(a, b, equal_nan=True) for a, b in zip(results, others))
