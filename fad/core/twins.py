"""The table of twins: for a library's function, the one that does the same to traced values.

A twin takes the same arguments as its original. It is written in NumPy and in primitives.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Twin(NamedTuple):
    function: Callable[..., Any]
    aliases: bool


TWINS: dict[Any, Twin] = {}

TAKE_FUNCTIONS: set[Any] = set()
"""The originals whose twin must see every call, since an argument that is a function may close over a tracer."""

LOADERS: list[Callable[[bool], None]] = []
"""Each enters the twins and primitives of an optional library: of the parts in use, or if passed True, of all."""


def load_optional(everything: bool = False) -> None:
    for load in LOADERS:
        load(everything)


def has_twin(original: Any) -> bool:
    if original not in TWINS:
        load_optional()
    return original in TWINS


def twin(*originals: Any, aliases: bool = False) -> Callable[[F], F]:
    """Enter a function as the twin of `originals`; a `None` among them, for one that a release lacks, is skipped.

    Results are cut loose from the arguments, as if copied, unless the original `aliases` them: it returns a view,
    returns an argument itself, or writes to one. Such a twin answers for its results' sharing and memory order.
    """

    def register(function: F) -> F:
        TWINS.update({original: Twin(function, aliases) for original in originals if original is not None})
        return function

    return register
