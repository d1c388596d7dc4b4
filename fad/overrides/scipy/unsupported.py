"""Errors that name an alternative, for the functions of SciPy that cannot be differentiated."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

from fad.array.dispatch import call_untraced
from fad.core.overrides import implements


def untraced(original: Callable[..., Any], name: str, remedy: str) -> Callable[..., Any]:
    """An override that calls `original` if no argument has a derivative to lose, and else refuses with `remedy`."""
    remedy = f"{remedy}, or give it a derivative with fad.custom_jvp"
    return lambda *args, **kwargs: call_untraced(original, args, kwargs, name, remedy)


def suggest(remedy: str, library: ModuleType, names: str) -> None:
    """Make the error for a traced call of each of these functions of `library` suggest `remedy`."""
    for name in names.split():
        original = operator.attrgetter(name)(library)
        implements(original)(untraced(original, f"{library.__name__}.{name}", remedy))
