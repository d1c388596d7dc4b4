"""Lists with a boolean mask, such as the operands that have a tangent. A derivative that is `None` is zero."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fad.core.arrays import Array
from fad.core.primitive import Flags
from fad.primitives.rules import zeros


def nonzero_mask(xs: Sequence[Any]) -> Flags:
    return tuple([x is not None for x in xs])


def select(flags: Sequence[bool], xs: Sequence[Any]) -> list[Any]:
    return [x for flag, x in zip(flags, xs, strict=True) if flag]


def instantiate_zeros(flags: Sequence[bool], derivatives: Sequence[Array], likes: Sequence[Any]) -> list[Array]:
    """Derivatives that are arrays exactly where `flags` is true, so that every step or branch has the same."""
    rows = zip(flags, derivatives, likes, strict=True)
    return [None if not flag else zeros(like) if d is None else d for flag, d, like in rows]


def merge(flags: Sequence[bool], values: Sequence[Any], others: Sequence[Any] | None = None) -> list[Any]:
    """A list with `values` where `flags` is true, and elsewhere `None` or what `others` has there."""
    supply = iter(values)
    return [next(supply) if flag else None if others is None else others[i] for i, flag in enumerate(flags)]
