"""The table of overrides: for a function of another library, fad's implementation of it for traced values.

An override takes the same arguments as its original, and is written in NumPy and primitives. The overrides themselves
are in `fad.overrides`, and fill this table as they are imported.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Override(NamedTuple):
    function: Callable[..., Any] | None = None
    """Called in place of the original when an argument is traced, through NumPy's protocols or a call-site hook."""

    aliases: bool = False
    """Whether the original may return an argument or a view of one, or write to one. If not, results are copied."""

    allocates: bool = False
    """Whether the original creates an array. The result must accept traced writes, even if no argument is traced."""

    at_call_site: Callable[..., Any] | None = None
    """Called in place of the original by hooked code, whether or not any argument is traced.

    Hooked code is user code that `fad.capture` has rewritten so that every call goes through a hook.
    """


OVERRIDES: dict[Any, Override] = {}

FALLBACKS: dict[str, Callable[[Any], Callable[..., Any]]] = {}
"""For each top-level package, a function that returns what hooked code calls for a function with no override."""

_NONE = Override()
_loader: Callable[[bool], None] = lambda everything: None


def set_loader(loader: Callable[[bool], None]) -> None:
    """Set what `load_overrides` calls. The overrides are the top layer, so nothing below can import them."""
    global _loader
    _loader = loader


def load_overrides(everything: bool = False) -> None:
    """Load the overrides of each library that has been imported; with `everything`, of each that is installed."""
    _loader(everything)


def find_override(original: Any) -> Override:
    """The entry for `original`, whose fields are empty if it has none."""
    if original not in OVERRIDES:
        _loader(False)
    return OVERRIDES.get(original, _NONE)


def has_override(original: Any) -> bool:
    return find_override(original).function is not None


def _update(originals: tuple[Any, ...], **fields: Any) -> None:
    for original in originals:
        if original is not None:
            OVERRIDES[original] = OVERRIDES.get(original, _NONE)._replace(**fields)


def implements(
    *originals: Any, aliases: bool = False, allocates: bool = False, always: bool = False
) -> Callable[[F], F]:
    """Register a function as the override of `originals`. `None`, for a function absent from this version, is skipped.

    With `always`, it also gets calls with no traced argument, which is needed if a callback may close over a tracer.
    See `Override` for the other options.
    """

    def register(function: F) -> F:
        _update(originals, function=function, aliases=aliases, allocates=allocates)
        return intercepts(*originals)(function) if always else function

    return register


def intercepts(*originals: Any) -> Callable[[F], F]:
    """Register a function for hooked code to call in place of `originals`, on plain and traced arguments alike."""

    def register(function: F) -> F:
        _update(originals, at_call_site=function)
        return function

    return register
