"""What a staged `for` can iterate over: anything with a length, whose items a traced counter can pick."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from fad.array.integers import weak_int
from fad.capture.runtime import hooks
from fad.core.tracing import ARRAY, Tracer
from fad.core.values import MAX_INT, MIN_INT
from fad.transforms.regions.ragged import Ragged
from fad.transforms.regions.ranges import extremes
from fad.transforms.regions.slicing import as_int64, at_least
from fad.transforms.regions.stager import Stager
from fad.transforms.regions.subscripts import getitem, length_of


class Indexed(NamedTuple):
    """A lazy iterable. `plain` makes the one that Python would have, which needs the values of traced lengths."""

    length: Callable[[], Any]
    """Gives `None` if it is endless."""
    at: Callable[[Any], Any]
    plain: Callable[[], Iterable[Any]]
    sources: Sequence[Any] = ()
    """The lists and arrays that hold the items."""
    read_ahead: Sequence[Any] = ()
    """Those of them whose items Python reads before they are due, so that a later write goes unseen."""


def _counting(start: Any, step: int, stop: Any = None) -> Callable[[Any], Any]:
    """`start + k * step`, as a Python int. It lies between `start` and `stop`, so it needs no check."""

    def at(k: Any) -> Any:
        if type(k) is int and type(start) is not Tracer:
            return int(start) + k * step
        offset = as_int64(k) if step == 1 else as_int64(k) * step
        ends = [extremes(x) or (MIN_INT, MAX_INT) for x in (start, stop)]
        is_from_zero = type(start) is not Tracer and start == 0
        return weak_int(offset if is_from_zero else offset + start, (min(ends[0] + ends[1]), max(ends[0] + ends[1])))

    return at


def _of_range(numbers: range) -> Indexed | None:
    if not all(abs(x) < 2**62 for x in (numbers.start, numbers.stop, numbers.step)):
        return None
    last = numbers[-1] if numbers else numbers.start
    return Indexed(numbers.__len__, _counting(numbers.start, numbers.step, last), lambda: numbers)


def indexed(stager: Stager, x: Any) -> Indexed | None:
    kind = type(x)
    if kind is Indexed or kind is range:
        return x if kind is Indexed else _of_range(x)
    is_array = (
        (kind is Tracer and x._kind is ARRAY) or kind is Ragged or (kind is np.ndarray and x.dtype.kind in "biufc")
    )
    if not (kind in (list, tuple) or (is_array and x.ndim)):
        return None
    return Indexed(
        lambda: length_of(stager, x), functools.partial(getitem, x), lambda: x, [x.padded if kind is Ragged else x]
    )


def _range(stager: Stager, *args: Any) -> Any:
    if not 1 <= len(args) <= 3 or not any(map(stager.is_dynamic, args[:2])):
        return None
    start, stop, step = (0, args[0], 1) if len(args) == 1 else (*args, 1)[:3]
    if not (step := operator.index(step)):
        return None
    start, stop = as_int64(start), as_int64(stop)
    distance = stop if len(args) == 1 else stop - start if step > 0 else start - stop
    length = at_least(distance if abs(step) == 1 else (distance + (abs(step) - 1)) // abs(step), np.int64(0))
    least, most = extremes(length) or (0, MAX_INT)
    count = most if least == most else weak_int(length, (least, most))
    at = _counting(start, step, stop)
    return Indexed(lambda: count, at, lambda: map(at, range(count)))


def _zip(stager: Stager, *parts: Indexed) -> Any:
    def length() -> Any:
        lengths = [part.length() for part in parts]
        if Tracer not in map(type, lengths):
            return min(lengths)
        return weak_int(functools.reduce(np.minimum, map(as_int64, lengths)), (0, MAX_INT))

    return length, lambda k: tuple([part.at(k) for part in parts])


def _enumerate(stager: Stager, part: Indexed, start: Any = 0) -> Any:
    start = start if type(start) is Tracer else operator.index(start)
    return part.length, lambda k: (k + start if type(start) is Tracer or start else k, part.at(k))


def _reversed(stager: Stager, part: Indexed) -> Any:
    n = part.length()
    return lambda: n if part.length() is n or type(n) is Tracer or part.length() == n else 0, lambda k: part.at(
        n - 1 - k
    )


def _product(stager: Stager, *parts: Indexed) -> Any:
    lengths = [operator.index(part.length()) for part in parts]
    strides = [math.prod(lengths[axis + 1 :]) for axis in range(len(parts))]
    return lambda: math.prod(lengths), lambda k: tuple([p.at(k // s % n) for p, s, n in zip(parts, strides, lengths)])


def _pairwise(stager: Stager, part: Indexed) -> Any:
    return lambda: max(operator.index(part.length()) - 1, 0), lambda k: (part.at(k), part.at(k + 1))


_COMBINING: dict[Any, Callable[..., Any]] = {
    zip: _zip,
    enumerate: _enumerate,
    reversed: _reversed,
    itertools.product: _product,
    itertools.pairwise: _pairwise,
}


def plain(x: Any) -> Any:
    return x.plain() if type(x) is Indexed else x


def _behind_progress_bar(stager: Stager, f: Any, args: tuple[Any, ...]) -> Indexed | None:
    """What a call of `tqdm` iterates over. A staged loop is traced in no time, so it has no progress to show."""
    if not isinstance(f, type | FunctionType) or f.__module__.partition(".")[0] != "tqdm" or stager.runs:
        return None
    return indexed(stager, range(*args) if f.__name__ == "trange" else args[0])


def lazily(stager: Stager | None, f: Any, callee: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """A call in the header of a `for`: an `Indexed` if it can be one, and otherwise what `callee` returns."""

    def call() -> Any:
        return callee(*map(plain, args), **options)

    if stager is None or not stager.can_stage():
        return call()
    if f is itertools.count and not options and len(args) <= 2 and all(type(x) is int and abs(x) < 2**20 for x in args):
        start, step = (*args, 1)[:2] if args else (0, 1)
        return Indexed(lambda: None, lambda k: k * step + start, call)
    if not args:
        return call()
    if (shown := _behind_progress_bar(stager, f, args)) is not None:
        return shown._replace(plain=call)
    if f is range:
        return (not options and _range(stager, *args)) or call()
    if f is np.ndindex and all(type(n) is int and n >= 0 for n in (args[0] if type(args[0]) is tuple else args)):
        shape = args[0] if type(args[0]) is tuple else args
        return lazily(stager, itertools.product, itertools.product, *map(range, shape))
    n = 1 if f is enumerate else len(args)
    parts: list[Any] = [indexed(stager, x) for x in args[:n]] if any(f is known for known in _COMBINING) else [None]
    if not all(part and part.length() is not None for part in parts) or options.keys() - (
        {"start"} if f is enumerate else {"strict"} if f is zip else set()
    ):
        return call()
    sources = [x for part in parts for x in part.sources]
    is_early = f in (itertools.product, itertools.pairwise)
    read_ahead = sources if is_early else [x for part in parts for x in part.read_ahead]
    lengths = [part.length() for part in parts]
    is_uneven = options.get("strict") and (Tracer in map(type, lengths) or len(set(lengths)) > 1)
    if is_uneven or any(id(x) in stager.buffers for x in read_ahead):
        return call()
    start = {"start": options["start"]} if "start" in options else {}
    length, at = _COMBINING[f](stager, *parts, *args[n:], **start)
    return Indexed(length, at, call, sources, read_ahead)


def iterator(stager: Stager | None, items: Any, depth: int) -> Iterator[Any]:
    """The items one by one. If their number is traced, each step branches on it."""
    if stager is not None and stager.runs and (sequence := indexed(stager, items)) is not None:
        length, at, _, sources, read_ahead = sequence
        if not read_ahead and (type(length()) is Tracer or any(id(x) in stager.buffers for x in sources)):
            return map(at, itertools.takewhile(lambda k: k < length(), itertools.count()))
    return iter(hooks.iterable(plain(items), depth))
