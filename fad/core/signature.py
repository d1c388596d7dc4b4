"""The pytree structure of a function's arguments and results, which a `Program` on flat lists does not have."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fad.core import tree
from fad.core.arrays import Array
from fad.core.values import is_number


class Skeleton(NamedTuple):
    """A pytree with its numeric leaves removed: its structure, and the static leaves with their positions."""

    structure: tree.Structure
    static: tuple[tuple[int, Any], ...]

    def filled(self, numbers: Iterable[Array]) -> Any:
        """The pytree, with `numbers` as its numeric leaves."""
        leaves = list(numbers)
        for position, leaf in self.static:
            leaves.insert(position, leaf)
        return tree.assemble(self.structure, iter(leaves))


def split_numbers(x: Any) -> tuple[list[Any], Skeleton]:
    """Split a pytree into its numeric leaves (scalars and arrays) and a `Skeleton` of everything else."""
    leaves, structure = tree.flatten(x)
    static = tuple([(i, leaf) for i, leaf in enumerate(leaves) if not is_number(leaf)])
    return [leaf for leaf in leaves if is_number(leaf)] if static else leaves, Skeleton(structure, static)


class Signature(NamedTuple):
    """How the flat inputs and outputs of a `Program` correspond to a function's arguments and result."""

    arguments: Skeleton  # of (args, kwargs)
    result: Skeleton
    captured: Sequence[Array] = ()  # the outer tracers that the function closed over
    weak: Sequence[int] = ()  # the positions of the results that are Python scalars

    def returned(self, results: list[Array]) -> Any:
        """The function's return value, rebuilt from the program's flat results."""
        for i in self.weak:
            results[i] = results[i].item()
        return self.result.filled(results)
