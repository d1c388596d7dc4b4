"""The pytree structure of a function's arguments and results, which a `Program` on flat lists does not have."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fad.core import tree
from fad.core.arrays import Array
from fad.core.values import is_number


class Skeleton(NamedTuple):
    """A pytree without its numbers: the structure, and the other leaves by their positions."""

    structure: tree.Structure
    static: tuple[tuple[int, Any], ...]

    def filled(self, numbers: Iterable[Array]) -> Any:
        leaves = list(numbers)
        for position, leaf in self.static:
            leaves.insert(position, leaf)
        return tree.assemble(self.structure, iter(leaves))


def split_numbers(x: Any) -> tuple[list[Any], Skeleton]:
    """The leaves of a pytree that are numbers or arrays, and all the rest of it."""
    leaves, structure = tree.flatten(x)
    static = tuple([(i, leaf) for i, leaf in enumerate(leaves) if not is_number(leaf)])
    return [leaf for leaf in leaves if is_number(leaf)] if static else leaves, Skeleton(structure, static)


class Signature(NamedTuple):
    arguments: Skeleton  # of (args, kwargs)
    result: Skeleton
    captured: Sequence[Array] = ()  # the outer tracers that the function closed over
    weak: Sequence[int] = ()  # the results that are Python scalars

    def returned(self, results: list[Array]) -> Any:
        for i in self.weak:
            results[i] = results[i].item()
        return self.result.filled(results)
