"""Python ints beyond int64 in control flow, such as `10**30` for the start of a running minimum.

No array can hold one, so it is static, and exact, for as long as it stays the same. Where it is one of several values
that a result or a carry may take, it becomes a float.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from fad.core import tree
from fad.core.errors import ArgumentError
from fad.core.signature import Skeleton
from fad.core.values import as_value, is_inexact, is_number


def is_long(x: object) -> bool:
    return type(x) is int and not is_number(x)


def long_ints(skeleton: Skeleton) -> dict[int, int]:
    """The long ints among the static leaves, by position."""
    return {position: x for position, x in skeleton.static if is_long(x)}


def with_floats(x: Any, kept: Collection[int] = ()) -> Any:
    """The pytree `x` with its long ints as floats, except at the `kept` positions."""
    leaves, structure = tree.flatten(x)
    if not any(map(is_long, leaves)):
        return x
    return tree.unflatten(structure, [float(v) if is_long(v) and i not in kept else v for i, v in enumerate(leaves)])


def unchanged(carry: Skeleton, new: Any, name: str) -> set[int]:
    """The positions of the long ints in a loop's `carry` that are the same in the `new` one."""
    before = long_ints(carry)
    if not before or len(leaves := tree.leaves(new)) != carry.structure.n_leaves:
        return set(before)
    same = {i for i, x in before.items() if is_long(leaves[i]) and leaves[i] == x}
    for i in before.keys() - same:
        if is_long(leaves[i]) or not (is_number(leaves[i]) and is_inexact(as_value(leaves[i]))):
            raise ArgumentError(
                f"the carry of {name} holds {before[i]}, which is beyond int64, so the body may replace it only with a "
                "float. Start from a float if rounding is acceptable, or use a Python loop"
            )
    return same
