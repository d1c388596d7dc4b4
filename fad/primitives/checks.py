"""Run-time checks on values. They are primitives and not guards, so they also work under `vmap` and in `scan`."""

from __future__ import annotations

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.core.context import explicit_body, no_outer_writes_scope
from fad.core.errors import Rerun
from fad.core.primitive import Primitive
from fad.core.tracing import Tracer, strip_constant
from fad.primitives.elementwise import batch_broadcasting


def _check(condition: ArrayLike, *figures: ArrayLike, error: type[Exception], message: str) -> list[Array]:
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
"""`check(condition, *figures, error=, message=)`.

The message is formatted with the elements of `figures` at the first position where the condition is false.
"""
check.effect = True


def check_that(condition: ArrayLike, message: str, error: type[Exception] = ValueError) -> None:
    """Raise the error, now or when the program runs, unless the condition holds everywhere."""
    if type(strip_constant(condition)) is Tracer:
        check(np.all(condition), error=error, message=message)
    else:
        _check(strip_constant(condition), error=error, message=message)


def check_assumption(condition: ArrayLike, message: str) -> None:
    """`check_that`, for what only staging needs. If the loop or branch is Python's own, it then runs again unstaged."""
    check_that(condition, message, Rerun if explicit_body() is None else ValueError)


def can_branch_on(x: ArrayLike) -> bool:
    """Whether Python can branch on the boolean or integer `x`, which under `jit` adds a guard.

    It may not be able to under `vmap` or in a control-flow body, where `x` stands for many values.
    """
    return type(strip_constant(x)) is not Tracer or no_outer_writes_scope.get() is None


def can_decide_type(x: ArrayLike) -> bool:
    """`can_branch_on`, for a value that decides a result's dtype or shape, which must be NumPy's wherever it can be.

    So it is also true in a staged loop or branch of Python's, which runs unstaged if the types on its paths differ.
    """
    return type(strip_constant(x)) is not Tracer or explicit_body() is None
