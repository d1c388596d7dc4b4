"""Code that remembers an earlier result, which has the right value but no derivative, and that `jit` would freeze."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from fad.capture.analysis.bytecode import reads_of
from fad.capture.analysis.observer import observers
from fad.capture.runtime.placeholders import TRACED, classify_args
from fad.core import tree
from fad.core.errors import warn
from fad.core.tracing import Tracer
from fad.core.values import as_value, is_inexact, is_number

LRU_CACHE = type(functools.cache(abs))

_BUILT_IN = frozenset({tuple, list, dict, None})


def through_cache(f: Any, resolve: Callable[[Any], Any]) -> Callable[..., Any]:
    """A function with an `lru_cache`. A traced float is no key, so it goes round, unless recursion needs the cache."""
    code = getattr(f.__wrapped__, "__code__", None)
    recurs = code and code.co_name in {*code.co_freevars, *reads_of(code).globals, *reads_of(code).attributes}

    def call(*args: Any, **kwargs: Any) -> Any:
        floats = [x for x in tree.leaves((args, kwargs)) if type(x) is Tracer and is_inexact(x)]
        if not recurs and classify_args(floats) == TRACED:
            return resolve(f.__wrapped__)(*args, **kwargs)
        result = f(*args, **kwargs)
        for observer in observers.get():
            observer.cached_call(f, args, kwargs, result)
        return result

    return call


def _holds_floats(x: Any) -> bool:
    return any(is_number(leaf) and is_inexact(as_value(leaf)) for leaf in tree.leaves(x))


def _has_post_init(structure: tree.Structure) -> bool:
    """Whether a pytree holds a dataclass that may derive one attribute from another."""
    if structure.kind not in _BUILT_IN and hasattr(structure.kind, "__post_init__"):
        return True
    return any(_has_post_init(child) for child in structure.children if child.kind)


def warn_of_derived_attributes(structure: tree.Structure, x: Any) -> None:
    """Warn if a dataclass in an argument has floats that its `__post_init__` may have made from its other floats."""
    code = getattr(getattr(structure.kind, "__post_init__", None), "__code__", None)
    if code is not None and dataclasses.is_dataclass(x):
        given = {field.name for field in dataclasses.fields(x) if field.init}
        names = [label[1:] for label in structure.labels() if label.startswith(".")]
        floats = [name for name in names if _holds_floats(getattr(x, name))]
        derived = [name for name in floats if name not in given]
        sources = [name for name in floats if name in given and name in reads_of(code).attributes]
        if derived and sources:
            warn(
                f"{type(x).__name__}.{derived[0]} is an independent variable here, so the derivative by .{sources[0]} "
                "does not pass through __post_init__. If it should, use a property, or make the object in the function"
            )
    if any(map(_has_post_init, structure.children)):
        for child, part in zip(structure.children, tree.children_like(structure, x, "argument"), strict=True):
            warn_of_derived_attributes(child, part)
