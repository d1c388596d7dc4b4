"""Checks on values that need no guard, so that they also hold under `vmap` and inside `scan`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.context import no_outer_writes_scope
from fad.core.primitive import Primitive
from fad.core.tracing import Tracer, strip_constant
from fad.primitives.elementwise import batch_broadcasting


def _check(condition: Any, *figures: Any, error: type[Exception], message: str) -> list[Any]:
    if not np.all(condition):
        holds, *quoted = np.broadcast_arrays(condition, *figures)
        raise error(message.format(*[x.flat[np.argmin(holds)] for x in quoted]) if figures else message)
    return []


check: Primitive = Primitive(
    "check",
    _check,
    lambda *types, **params: [],
    lambda size, mapped, *args, **params: batch_broadcasting(check, mapped, args, params),
    multiple=True,
)
"""`check(condition, *figures, error=, message=)`. The message quotes the figures where the condition first fails."""
check.effect = True


def check_that(condition: Array, message: str, error: type[Exception] = ValueError) -> None:
    """Raise the error, now or when the program runs, unless the condition holds everywhere."""
    if type(strip_constant(condition)) is Tracer:
        check(np.all(condition), error=error, message=message)
    else:
        _check(strip_constant(condition), error=error, message=message)


def can_branch_on(x: Array) -> bool:
    """Whether Python is sure to get the value of a boolean or integer `x`, if only at the price of a guard."""
    return type(strip_constant(x)) is not Tracer or no_outer_writes_scope.get() is None
