"""A replay of a function, and the points around its arguments at which it is run."""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fad.core.arrays import Array
from fad.core.interpreter import evaluate
from fad.core.ir import Atom, Program, all_equations
from fad.core.primitive import Params, Primitive
from fad.core.sites import Site, site_observer
from fad.primitives.control import ScanParams, WhileParams, control_params
from fad.transforms.special_points.closeness import count_close, count_zeros
from fad.transforms.special_points.schedule import Schedule

N_DIRECTIONS = 4
_STEPS = {2: 3e-2, 4: 3e-3}  # relative to an argument, by the bytes of its precision
_STEP = 1e-4
_GOLDEN = (5**0.5 - 1) / 2
_TYPICAL_ITERATIONS = 50
_MOST_INTERPRETED = 2000
_MOST_VISITS = 400
_MOST_FOR_BLAME = 1_000_000  # equations, to find the line of a fault that is certain

T = TypeVar("T")

_kept: weakref.WeakKeyDictionary[Program, dict[Hashable, Any]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """A function as a program, which takes its constants and then its variables.

    It returns the decisions that Python branched on, whose values were the `expected` ones, and then the results.
    """

    program: Program
    supports: tuple[Any, ...]  # for each variable, 0 at the elements that the derivative does not move
    expected: tuple[Any, ...]
    order: int
    is_close: bool  # whether a site is already known to be close
    schedule: Schedule


class Visit(NamedTuple):
    """One run of a site."""

    site: Site
    primitive: Primitive
    args: Sequence[Array]
    params: Params


def needed_for(program: Program, outputs: Sequence[Atom]) -> Program:
    """The part of a program that computes `outputs`. Its effects, such as checks, are dropped too."""
    needed, kept = set(outputs), []
    for equation in reversed(program.equations):
        if not needed.isdisjoint(equation.outputs):
            needed.update(equation.inputs)
            kept.append(equation)
    return Program(program.inputs, kept[::-1], outputs)


def _work(program: Program) -> int:
    """Roughly how many equations a run of the program interprets."""
    total = len(program.equations)
    for equation in program.equations:
        loop = control_params(equation)
        times = loop.length if type(loop) is ScanParams else _TYPICAL_ITERATIONS if type(loop) is WhileParams else 1
        total += times * sum(map(_work, equation.subprograms()))
    return total


def has_long_loops(program: Program) -> bool:
    return _work(program) > _MOST_INTERPRETED + 10 * len(program.equations)


def is_worth_interpreting(program: Program) -> bool:
    return _work(program) <= _MOST_FOR_BLAME + 10 * len(program.equations)


class _TooLong(Exception):
    pass


def _runs_long(program: Program, args: Sequence[Array]) -> bool:
    """Whether the program's `while` loops turn out to be long at this point."""
    if not any(type(control_params(e)) is WhileParams for e in all_equations(program)):
        return False
    visits, most = itertools.count(), _MOST_VISITS + len(program.equations)

    def observe(*_: Any) -> None:
        if next(visits) > most:
            raise _TooLong

    token = site_observer.set(observe)
    try:
        with np.errstate(all="ignore"):
            evaluate(program, args)
    except _TooLong:
        return True
    finally:
        site_observer.reset(token)
    return False


def visits_of(run: Callable[..., list[Any]], args: Sequence[Array]) -> tuple[list[Any], list[Visit]]:
    """The results of `run(*args)`, and the sites that the interpreter ran for it, in order."""
    visits: list[Visit] = []
    token = site_observer.set(lambda *visit: visits.append(Visit(*visit)))
    try:
        return run(*args), visits
    finally:
        site_observer.reset(token)


def sites_of(program: Program, order: int) -> list[Site]:
    return [e.origin for e in all_equations(program) if type(e.origin) is Site and e.origin.order <= order]


class Neighbourhood:
    """The point at which a replay is inspected, and a few fixed random directions from it."""

    def __init__(self, replay: Replay, args: Sequence[Array]) -> None:
        self.replay, self.args = replay, list(args)
        self.n_constants = len(args) - len(replay.supports)
        self._directions: dict[int, list[Array]] = {}

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, which depends on the replay's program alone, and so serves for its later inspections too."""
        found = _kept.setdefault(self.replay.program, {})
        if key not in found:
            found[key] = make()
        return found[key]

    def is_long(self) -> bool:
        """Whether compiling the replay takes less time than interpreting it."""
        program = self.replay.program
        return self.kept("is long", lambda: has_long_loops(program) or _runs_long(program, self.args))

    def runner(self, program: Program) -> Callable[..., list[Any]]:
        """A function that runs a part of the replay, or a derivative of one."""
        if self.is_long():
            from fad.backends import compile_program, usable_backend

            return compile_program(program, usable_backend())
        return lambda *args: evaluate(program, args)

    def count_close(self) -> int:
        """How many of the sites' elements are close at the point. It is 1 if finding out would take long."""
        if self.is_long():
            return 1
        with np.errstate(all="ignore"):
            visits = visits_of(self.runner(self.replay.program), self.args)[1]
        return sum(
            count_close(primitive, args, params) or count_zeros(primitive, args[0])
            for site, primitive, args, params in visits
            if site.order <= self.replay.order
        )

    def direction(self, number: int) -> list[Array]:
        """A small step for each variable. The first increases them all, so it keeps to a bound such as `x >= 0`."""
        if number not in self._directions:
            rng = np.random.default_rng(number)
            xs = self.args[self.n_constants :]
            ends = np.cumsum([x.size for x in xs])
            units = _units(ends[-1], rng, is_positive=number == 0)
            if any(x.dtype.kind == "c" for x in xs):
                units = units + 1j * _units(ends[-1], rng, is_positive=False)
            self._directions[number] = list(map(_step, xs, np.split(units, ends[:-1]), self.replay.supports))
        return self._directions[number]

    def point(self, number: int, steps: float) -> list[Array]:
        """The arguments, moved so many steps in one of the directions."""
        variables = zip(self.args[self.n_constants :], self.direction(number), strict=True)
        return self.args[: self.n_constants] + [x + steps * v for x, v in variables]


def _units(n: int, rng: np.random.Generator, *, is_positive: bool) -> Any:
    """Random numbers of size about 1/2 to 1. Neighbours differ clearly, so that equal variables move apart."""
    sizes = 0.5 + (rng.random() + _GOLDEN * np.arange(n)) % 1 / 2 - rng.uniform(0, 0.02, n)
    return sizes if is_positive else sizes * rng.choice([-1, 1], n)


def _step(x: Array, units: Any, support: Any) -> Array:
    """A random change of `x`, in proportion to each element. One that is 0, to rounding, moves as its neighbours do."""
    limits = np.finfo(x.dtype)
    size = np.where(np.isfinite(x), np.abs(x), 0)
    largest = np.max(size, initial=0)
    size = np.where(size > 64 * limits.eps * largest, size, min(largest, 1) or 1)
    unit = (units if x.dtype.kind == "c" else units.real).reshape(x.shape)
    return np.asarray(_STEPS.get(limits.dtype.itemsize, _STEP) * size * unit * (support != 0)).astype(x.dtype)[()]
