"""The functions of `fad.tree` that need hooks or the rules for differentiable arguments."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.operands import converted, operand
from fad.capture import hooked
from fad.core import tree as _tree
from fad.core.arrays import ArrayLike
from fad.core.context import current_trace
from fad.core.errors import ArgumentError
from fad.transforms.arguments import variables


@functools.wraps(_tree.map, assigned=["__doc__"])
def map(f: Callable[..., Any], tree: Any, *others: Any) -> Any:
    return _tree.map(f if current_trace.get() is None else hooked(f), tree, *others)


def ravel(tree: Any) -> tuple[Any, Callable[[ArrayLike], Any]]:
    """All the numbers of a pytree that `grad` would differentiate, as one vector, and the function that undoes this.

    >>> vector, unravel = fad.tree.ravel({"w": np.ones(2), "b": 3.0})
    >>> vector
    array([3., 1., 1.])
    >>> unravel(2 * vector)["w"]
    array([2., 2.])
    """
    parts = variables((tree,), "ravel")
    edges = list(itertools.accumulate((t.size for t in parts.types), initial=0))

    def unravel(vector: ArrayLike) -> Any:
        vector = operand(vector)
        if vector.shape != (edges[-1],):
            raise ArgumentError(f"expected a vector of {edges[-1]} numbers, but got shape {vector.shape}")
        pieces = zip(itertools.pairwise(edges), parts.types, strict=True)
        return parts.replaced(converted(vector[a:b].copy(), t.dtype).reshape(t.shape)[()] for (a, b), t in pieces)[0]

    return np.concatenate([x.ravel() for x in parts.values] or [np.zeros(0)]), unravel
