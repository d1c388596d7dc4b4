"""The keys of `jit`'s cache: which arguments are static, and which calls can share a compiled program."""

from __future__ import annotations

import enum
import hashlib
import inspect
import pickle
import struct
from collections.abc import Iterable, Sequence
from types import BuiltinFunctionType, EllipsisType, FunctionType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any

import numpy as np
from numpy import ndarray  # for hot paths, since a look-up on `np` is slow
from typing_extensions import override

from fad.backends.on_device import OnDevice
from fad.core import tree
from fad.core.errors import ArgumentError
from fad.core.tracing import ARRAY, Tracer, strip_ended
from fad.core.values import as_value, is_number, kind_of
from fad.primitives.random.engines import engine_of
from fad.transforms.overlap import is_array

_EXACT = frozenset({NoneType, EllipsisType, bool, int, str, bytes, type, FunctionType, BuiltinFunctionType})
"""The types whose equal values cannot be told apart."""

_ONLY_STR = frozenset({str})
_FLOAT64 = np.dtype(np.float64)
_FLOATS = frozenset({_FLOAT64, np.dtype(np.float32)})


class Static:
    """Wraps a static argument, so that it is a single pytree leaf."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Identity:
    """A key that is equal only for the same object. It keeps the object alive, so that its `id` is not reused."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    @override
    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other.value is self.value

    @override
    def __hash__(self) -> int:
        return id(self.value)


class _Fingerprinter(pickle.Pickler):
    """Pickles classes, functions and modules as their addresses, so that local ones work and namesakes differ."""

    @override
    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is Tracer:
            raise pickle.PicklingError
        if obj is not int and issubclass(type(obj), type | FunctionType | ModuleType):
            return int, (id(obj),)
        return NotImplemented


def _fingerprint(x: Any) -> Any:
    """A digest of all the state of `x`, including what its `==` ignores; or its identity, if it cannot be pickled."""
    digest = hashlib.blake2b()
    pickler = _Fingerprinter(SimpleNamespace(write=digest.update), pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # no memo, which would tell one string used twice from two equal ones
    try:
        pickler.dump((x, vars(x) if type(x).__dictoffset__ else None))  # a base's `__reduce__` may omit attributes
    except Exception:  # an object may refuse to be pickled in any way
        return _Identity(x)
    return digest.digest()


def key_of_static(x: Any) -> Any:
    """A cache key that is equal only for values that behave alike.

    `==` does not promise that: it holds for 1 and True, for 0.0 and -0.0, and for one instant in two time zones. An
    object that is keyed by its identity may change, which the variant's `DependencyGuard` notices.
    """
    kind = type(x)
    if kind in _EXACT:
        return kind, x
    if kind is Static:
        return key_of_static(x.value)
    if kind is tuple and _ONLY_STR.issuperset(map(type, x)):
        return str, kind, x
    if kind is float or kind is complex:
        return kind, struct.pack("dd", x.real, x.imag)
    if kind is slice or kind is range:
        return kind, *map(key_of_static, (x.start, x.stop, x.step))
    if kind is frozenset or kind is set:
        return kind, *map(key_of_static, x)  # in order, since equal sets may iterate differently
    if kind is MethodType:
        return kind, _Identity(x.__func__), _Identity(x.__self__)
    if kind is Tracer:
        return None
    if (node := tree.open_node(x)) is not None:
        return kind, key_of_static(node[1]), *map(key_of_static, node[0])
    if issubclass(kind, np.ndarray | np.generic) and not x.dtype.hasobject:
        is_plain = kind is np.ndarray or kind is x.dtype.type
        return kind, x.shape, x.dtype, x.tobytes() if is_plain else _fingerprint(x)
    if kind.__eq__ is object.__eq__ or issubclass(kind, enum.Enum | type):
        return _Identity(x)
    if issubclass(kind, np.dtype) and x.isbuiltin == 1:
        return kind, x
    try:
        return kind, hash(x), _fingerprint(x), x
    except (TypeError, ValueError):
        return _Identity(x)


def is_passed_generator(x: Any) -> bool:
    """Whether an argument is a random generator whose state is an input of the program."""
    return type(x) in (np.random.Generator, np.random.RandomState) and engine_of(x) is not None


def describe(x: Any, key: list[Any], values: list[Any], converted: dict[int, tuple[int, Any]]) -> bool:
    """Append the cache key of `x` to `key` and its arrays to `values`. False if it holds an active trace's tracer.

    `converted` collects, by `id`, the arrays that are not themselves put in `values`, each with its first position,
    and the random generators.
    """
    kind = type(x)
    if kind is tuple or kind is list:
        key += kind, len(x)
        for item in x:
            if type(item) is ndarray and ((dtype := item.dtype) is _FLOAT64 or dtype in _FLOATS):
                key += dtype, item.shape, item.strides
                values.append(item)
            elif not describe(item, key, values, converted):
                return False
        return True
    if kind is dict and _ONLY_STR.issuperset(map(type, x)):
        key += kind, tuple(x)
        return describe([x[name] for name in sorted(x)], key, values, converted)
    if (node := tree.open_node(x)) is not None:
        key += kind, key_of_static(node[1])
        return describe(list(node[0]), key, values, converted)
    if tree.WRAPPERS:
        x = tree.unwrap(x)
    if type(x) is Tracer and type(strip_ended(x)) is Tracer:
        return False
    if is_number(x):
        value, role = strip_ended(as_value(x)), kind_of(x)
        key += role, value.dtype, value.shape, value.strides
        if role is ARRAY and value is not x:
            key.append(converted.setdefault(id(x), (len(values), x))[0])
        values.append(value)
        return True
    if issubclass(kind, OnDevice):
        key += kind, x.dtype, x.shape, converted.setdefault(id(x), (len(values), x))[0]
        values.append(x)
        return True
    if is_passed_generator(x):
        key += kind, engine_of(x), converted.setdefault(id(x), (len(converted), x))[0]
        return True
    key.append(key_of_static(x))
    return kind is not Static or not any(type(leaf) is Tracer for leaf in tree.leaves(x.value))


def aliasing(values: Sequence[Any]) -> tuple[tuple[int, int], ...]:
    """For each array that occurs again in `values`, that position and its first."""
    first: dict[int, int] = {}
    return tuple([(i, j) for i, x in enumerate(values) if is_array(x) and (j := first.setdefault(id(x), i)) != i])


def static_parameters(f: Any, numbers: Any, names: Any) -> tuple[frozenset[int], frozenset[str]]:
    """The positions and names of the static parameters, so that each is static however it is passed."""
    numbers = set(numbers if isinstance(numbers, Iterable) else [numbers]) - {None}
    names = set(names if isinstance(names, Iterable) and not isinstance(names, str) else [names]) - {None}
    if not all(type(n) is int or isinstance(n, np.integer) for n in numbers) or not all(type(n) is str for n in names):
        raise ArgumentError("static_argnums takes ints, and static_argnames takes strings")
    try:
        parameters = list(inspect.signature(f).parameters.values()) if numbers or names else []
    except ValueError:
        return frozenset(numbers), frozenset(names)
    kinds = {p.kind for p in parameters}
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    unknown: list[Any] = []
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        unknown += [n for n in numbers if not -len(positional) <= n < len(positional)]
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        unknown += names - {p.name for p in parameters}
    if unknown:
        raise ArgumentError(f"jit is to treat argument {unknown[0]!r} as static, but the function has no such argument")
    pairs = [(i, name) for i, name in enumerate(positional) if i in numbers or name in names]
    return frozenset(numbers | {i for i, _ in pairs}), frozenset(names | {name for _, name in pairs})
