"""Sites: the operations of the user's code at which a derivative can switch from one formula to another.

A comparison, a rounding and `abs` are such *switches*. Those that a derivative rule or an override applies for its own
purposes are not sites. `fad.transforms.special_points` examines the rest, and this module only says where they are.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.core.errors import Location, current_location, is_fads
from fad.core.tracing import Trace, bind

if TYPE_CHECKING:
    from fad.core.primitive import Primitive

F = TypeVar("F", bound=Callable[..., Any])

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
ROUNDINGS = frozenset({"floor", "ceil", "trunc", "rint", "round", "round_decimal"})
EXTREMES = frozenset({"maximum", "minimum", "fmax", "fmin"})
KINKS = EXTREMES | {"absolute", "hypot", "sqrt"}
SWITCHES = COMPARISONS | ROUNDINGS | KINKS | {"sign", "signbit", "copysign", "cast"}
"""The names of the primitives that can be sites."""

TINY = 1e-4
"""A constant up to this size counts as a tolerance, as in `maximum(norm, 1e-12)`."""

FINE = 1e5
"""A rounding can be thin only if its operand is this many of its steps away from 0."""


class Site(NamedTuple):
    """Where a switch is, and the lowest order of derivative that it can spoil."""

    location: Location
    order: int


watcher: ContextVar[Trace | None] = ContextVar("watcher", default=None)
"""The innermost derivative whose user function is running. Without one there are no new sites."""

site_observer: ContextVar[Callable[[Site, Primitive, Sequence[Array], Mapping[str, Any]], None] | None] = ContextVar(
    "site_observer", default=None
)
"""If set, it is told of each site that the interpreter runs."""

_running: ContextVar[tuple[Primitive, Site] | None] = ContextVar("running_site", default=None)

_FAD = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# The code that only passes the user's operations on to `bind`.
_PASSING_ON = tuple(
    os.path.join(_FAD, *path.split("/"))
    for path in (
        *("array/", "capture/", "core/primitive.py", "core/tracing.py", "overrides/stdlib/"),
        *("primitives/elementwise.py", "transforms/batching/", "transforms/regions/"),
    )
)
_orders: dict[int, int] = {}  # by the `id` of a function's code


@functools.lru_cache(maxsize=1024)
def _passes_on(file: str) -> bool:
    return file.startswith(_PASSING_ON)


def switches_for_caller(order: int = 1) -> Callable[[F], F]:
    """Marks a function of fad's, such as the override of `isclose`, whose switches are sites at its caller's line.

    An `order` of 2 says that they implement a plain kink, whose first derivative is a stated convention.
    """

    def mark(f: F) -> F:
        _orders[id(f.__code__)] = order
        return f

    return mark


@contextlib.contextmanager
def no_sites() -> Iterator[None]:
    """Nothing in this block is a site, as in a function whose derivative the user states."""
    token = watcher.set(None)
    try:
        yield
    finally:
        watcher.reset(token)


def is_switch(primitive: Primitive, args: Sequence[Array], params: Mapping[str, Any]) -> bool:
    if primitive.name == "cast":
        return args[0].dtype.kind in "fc" and params["dtype"].kind not in "fc"
    return primitive.name in SWITCHES and args[0].dtype.kind in "fc"


def lowest_order(primitive: Primitive, args: Sequence[ArrayLike]) -> int:
    """A kink's slope is the mean of its two sides, so kinks that cancel are right at first order. A clamp is not."""
    for x in args if primitive.name in EXTREMES else ():
        if issubclass(type(x), np.floating) and 0 < abs(float(x)) <= TINY:
            return 1
    return 2 if primitive.name in KINKS else 1


def site_of(primitive: Primitive, args: Sequence[Array]) -> Site | None:
    """The site of the switch that `bind` is applying, or `None` if it is fad's own."""
    if (running := _running.get()) is not None:
        return running[1] if running[0] is primitive else None
    if watcher.get() is None:
        return None
    order = lowest_order(primitive, args)
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not bind.__code__:
        frame = frame.f_back
    while frame is not None:
        code = frame.f_code
        if not _passes_on(code.co_filename):
            if id(code) in _orders:
                order = max(order, _orders[id(code)])
            elif is_fads(frame):
                return None
            else:
                break
        frame = frame.f_back
    return Site(current_location(frame), order)


def is_site_running() -> bool:
    return _running.get() is not None


def run_at(site: Site, primitive: Primitive, args: Sequence[Array], params: Mapping[str, Any], run: Any = bind) -> Any:
    """Apply a switch whose site is known, so that any program that records it records the site too."""
    if (observe := site_observer.get()) is not None:
        observe(site, primitive, args, params)
    token = _running.set((primitive, site))
    try:
        return run(primitive, args, params)
    finally:
        _running.reset(token)
