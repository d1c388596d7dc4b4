"""A solver's unknowns: a pytree for the user's function, and one vector for the solver."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from fad.array.operands import converted, inexact, operand, result_type
from fad.core import tree
from fad.core.arrays import Array
from fad.core.errors import ArgumentError
from fad.core.ir import Type
from fad.core.signature import split_numbers
from fad.core.values import as_array_if_like, as_result, is_number
from fad.transforms.control.bodies import numbers_like, path_of


def as_vector(x: Any, like: Type, name: str) -> Array:
    """All the numbers in what the function of a solver returned, as a value of the unknowns' type."""
    numbers, skeleton = split_numbers(x)
    if skeleton.static or (not numbers and like.size):
        raise ArgumentError(f"the function given to {name} must return numbers, but returned {type(x).__name__}")
    parts = [operand(part).ravel() for part in numbers]
    vector = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if vector.size != like.size:
        raise ArgumentError(
            f"the function given to {name} returned {vector.size} numbers for {like.size} unknowns. Return one for each"
        )
    if vector.dtype.kind == "c" and like.dtype.kind != "c":
        raise ArgumentError(f"the function given to {name} returned complex numbers, but the unknowns are real")
    return converted(vector, like.dtype).reshape(like.shape)[()]


class State:
    """The layout of a pytree whose leaves are laid end to end, in their common floating dtype."""

    def __init__(self, initial: Any, name: str) -> None:
        numbers, self._skeleton = split_numbers(tree.map(as_array_if_like, initial))
        if self._skeleton.static or not numbers:
            raise ArgumentError(f"the initial value of {name} must be a number, an array or a container of them")
        self._name, self._shapes = name, [operand(x).shape for x in numbers]
        dtype = result_type(*numbers, 0.0)
        self.type = Type((sum(map(math.prod, self._shapes)),), dtype)
        self.initial = np.concatenate([converted(inexact(x), dtype).ravel() for x in numbers])

    def unpacked(self, vector: Array) -> Any:
        """The pytree of a vector. The leading axes of a stack of vectors come first in each leaf."""
        edges = itertools.pairwise(itertools.accumulate(map(math.prod, self._shapes), initial=0))
        leading = vector.shape[:-1]
        pieces = [vector[..., a:b].reshape(leading + shape) for (a, b), shape in zip(edges, self._shapes, strict=True)]
        return self._skeleton.filled(map(as_result, pieces))

    def packed(self, x: Any) -> Array:
        """Flatten a result that must have the state's structure. Lists, tuples and arrays are interchangeable."""
        kind, name = self._skeleton.structure.kind, f"the result of the function given to {self._name}"
        if kind is None and isinstance(x, list | tuple):
            x = operand(x)
        elif kind in (list, tuple) and (isinstance(x, list | tuple) or (is_number(x) and np.ndim(x))):
            x = kind(x)
        for i, (leaf, shape) in enumerate(zip(numbers_like(self._skeleton, x, name), self._shapes, strict=True)):
            if np.shape(leaf) != shape:
                raise ArgumentError(
                    f"{name}{path_of(self._skeleton, i)} should have shape {shape}, not {np.shape(leaf)}"
                )
        return as_vector(tree.leaves(x), self.type, self._name)
