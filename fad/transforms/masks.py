"""Lists with a boolean mask, such as the operands that have a tangent. A derivative that is `None` is zero."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar, overload

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Flags
from fad.primitives.rules import zeros

T = TypeVar("T")
U = TypeVar("U")


def nonzero_mask(xs: Sequence[object]) -> Flags:
    """Which of some derivatives are not `None`."""
    return tuple([x is not None for x in xs])


def nonzeros(xs: Sequence[T | None]) -> list[T]:
    """The derivatives that are not `None`."""
    return [x for x in xs if x is not None]


def select(flags: Sequence[bool], xs: Sequence[T]) -> list[T]:
    """The items of `xs` where `flags` is true. `merge` puts them back."""
    return [x for flag, x in zip(flags, xs, strict=True) if flag]


def instantiate_zeros(
    flags: Sequence[bool], derivatives: Sequence[Array | None], likes: Sequence[Array | Type]
) -> list[Array | None]:
    """Derivatives that are arrays exactly where `flags` is true, and `None` elsewhere.

    Every iteration of a loop, and both branches of a `cond`, must agree on which derivatives are arrays.
    """
    rows = zip(flags, derivatives, likes, strict=True)
    return [None if not flag else zeros(like) if d is None else d for flag, d, like in rows]


def instantiate_all_zeros(derivatives: Sequence[Array | None], likes: Sequence[Array | Type]) -> list[Array]:
    """The derivatives, with an array of zeros in place of each `None`."""
    return [zeros(like) if d is None else d for d, like in zip(derivatives, likes, strict=True)]


@overload
def merge(flags: Sequence[bool], values: Sequence[T]) -> list[T | None]: ...
@overload
def merge(flags: Sequence[bool], values: Sequence[T], others: Sequence[U]) -> list[T | U]: ...
def merge(flags: Sequence[bool], values: Sequence[object], others: Sequence[object] | None = None) -> Sequence[object]:
    """A list with `values` where `flags` is true, and elsewhere `None` or what `others` has there."""
    supply = iter(values)
    return [next(supply) if flag else None if others is None else others[i] for i, flag in enumerate(flags)]
