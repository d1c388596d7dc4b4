"""Builds the modules of `fad.scipy`, whose functions take traced and plain values alike with no call-site hooks."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from fad.array.dispatch import call_override
from fad.array.holders import PLAIN, held_by
from fad.array.operands import holds_tracer, operand
from fad.capture.runtime.callees import resolve
from fad.core.overrides import find_override, has_override, load_overrides
from fad.core.values import is_traced


def drop_in(original: Any, name: str) -> Any:
    """Wrap `original` to call its override when an argument is traced. Classes and constants are returned unchanged."""
    if isinstance(original, type) or not callable(original):
        return original

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (
            find_override(original).at_call_site is None
            and held_by((args, kwargs)) == PLAIN
            and not is_traced(args, kwargs)
        ):
            return original(*args, **kwargs)
        if isinstance(original, np.ufunc):
            return original(*[operand(x) if holds_tracer(x) else x for x in args], **kwargs)
        if has_override(original):
            return call_override(original, args, kwargs)
        return resolve(original)(*args, **kwargs)

    call.__module__, call.__qualname__ = f"fad.{name}".rsplit(".", 1)  # where pickle finds it
    return call


def drop_in_module(
    name: str, *submodules: str, wrap: Callable[[Any, str], Any] = drop_in
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """The `__getattr__`, `__dir__` and `__all__` of the module `name`: SciPy's public names, passed through `wrap`."""
    library = importlib.import_module(name.removeprefix("fad."))
    public = sorted(library.__all__)
    load_overrides()

    @functools.cache
    def lookup(attribute: str) -> Any:
        if attribute in submodules:
            return importlib.import_module(f"{name}.{attribute}")
        if attribute not in public:
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        original = getattr(library, attribute)
        return original if isinstance(original, ModuleType) else wrap(original, f"{library.__name__}.{attribute}")

    return lookup, lambda: sorted({*public, *submodules}), public
