"""The keys of `jit`'s cache: which arguments are static, and which calls can share a compiled program."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np

from fad.backends.on_device import OnDevice
from fad.core import tree
from fad.core.errors import ArgumentError
from fad.core.tracing import Tracer, strip_ended
from fad.core.values import as_value, is_number, kind_of


class Static:
    """Wraps a static argument, so that it is a single pytree leaf."""

    def __init__(self, value: Any) -> None:
        self.value = value


def key_of_static(x: Any) -> Any:
    """A cache key that is equal only for values that behave alike: 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    if type(x) is Static:
        leaves, structure = tree.flatten(x.value)
        return structure, *map(key_of_static, leaves)
    if type(x) is Tracer:
        return None
    if isinstance(x, np.ndarray | np.generic) and not x.dtype.hasobject:
        return type(x), x.shape, x.dtype, x.tobytes()
    if type(x) in (float, complex):
        return type(x), repr(x)
    if type(x) is slice:
        return slice, *map(key_of_static, (x.start, x.stop, x.step))
    try:
        return type(x), x, hash(x)
    except (TypeError, ValueError):
        return type(x), id(x)  # the variant's `DependencyGuard` keeps it alive, and notices changes


def describe(x: Any, key: list[Any], values: list[Any]) -> bool:
    """Append the cache key of `x` to `key` and its arrays to `values`. False if it holds an active trace's tracer."""
    kind = type(x)
    if kind is tuple or kind is list:
        key += kind, len(x)
        for item in x:
            if type(item) is np.ndarray and item.dtype.char in "fd" and item.dtype.isnative:
                key += item.dtype, item.shape, item.strides
                values.append(item)
            elif not describe(item, key, values):
                return False
        return True
    if not tree.is_leaf(x):
        leaves, structure = tree.flatten(x)
        key.append(structure)
        return describe(leaves, key, values)
    if kind is Tracer and type(strip_ended(x)) is Tracer:
        return False
    if is_number(x):
        value = strip_ended(as_value(x))
        key += kind_of(x), value.dtype, value.shape, value.strides
        values.append(value)
        return True
    if issubclass(kind, OnDevice):
        key += kind, x.dtype, x.shape
        values.append(x)
        return True
    key.append(key_of_static(x))
    return kind is not Static or not any(type(leaf) is Tracer for leaf in tree.leaves(x.value))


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
