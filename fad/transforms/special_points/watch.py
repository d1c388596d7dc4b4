"""Watches a function while it is differentiated, and has it inspected afterwards if a site was close.

Uncompiled, a comparison gives a plain boolean array, and what becomes of that cannot be seen. So a switch that is close
gives a *decision* instead: a tracer of the `Watch`, which notes what is computed from it and where Python branches
on it. Under `jit` any switch may be close on some call, so every site gives a decision.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Hashable, Iterable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.context import staging_scope
from fad.core.ir import Equation, Program, all_equations
from fad.core.primitive import PRIMITIVES, Params, Primitive
from fad.core.sites import (
    EXTREMES,
    KINKS,
    SWITCHES,
    Site,
    is_switch,
    lowest_order,
    run_at,
    site_observer,
    site_of,
    watcher,
)
from fad.core.tracing import Trace, Tracer, as_tracer, bind, concrete, snapshot, strip_constant
from fad.core.values import is_inexact
from fad.transforms.special_points.branches import is_input_check
from fad.transforms.special_points.closeness import count_close, count_zeros
from fad.transforms.special_points.schedule import schedule_for

if TYPE_CHECKING:
    from fad.transforms.autodiff.forward import DerivativeTrace

_HOLDERS = frozenset({"scan", "while", "cond", "checkpoint", "solver"})
_SMALL_BYTES = 1024
_MOST_BYTES = 1 << 22  # of the constants that a watch keeps alive
_COSTLY_ELEMENTS, _COSTLY_STEPS = 100_000, 1000


class Step(NamedTuple):
    """An operation that a watched function applied.

    A value is known by a key, which a later step may define again. An operand is a key or, if it is constant, a value:
    an array, a tracer of an outer trace, or a weak reference to an array.
    """

    primitive: Primitive
    operands: Sequence[Any]
    params: Params
    results: Sequence[Hashable]
    site: Site | None = None


class _Decision:
    """The key of a decision."""

    __slots__ = ()


@functools.cache
def _watched(is_nested: bool, _n_primitives: int) -> frozenset[Primitive]:
    names = _HOLDERS | (SWITCHES if is_nested else SWITCHES - (KINKS - EXTREMES))
    return frozenset(PRIMITIVES[name] for name in names if name in PRIMITIVES)


def _primal(x: Array) -> Array:
    """`x` without its derivatives."""
    while type(x) is Tracer and (x._owner.carries_values or x._tag is None):
        x = x._inner
    return x


def _sites_in(primitive: Primitive, params: Params) -> Iterable[Site]:
    program = Program((), [Equation(primitive, (), (), params)], ())
    return (e.origin for e in all_equations(program) if type(e.origin) is Site)


class Watch(Trace):
    """Use it as a context manager inside that of the derivative, and give it the function's `inputs` and `results`."""

    carries_values = follows_constants = True
    escape = None
    _room = _MOST_BYTES
    outputs: Sequence[Hashable | None] = ()
    _is_costly = False  # whether a site was close in a large array or in a loop
    ended = property(lambda self: self._trace.ended)  # type: ignore[assignment]

    def __init__(self, trace: DerivativeTrace, order: int = 1) -> None:
        """`order` is the highest that the trace finds by itself."""
        self._trace, self.name, self._own_order = trace, trace.name, order
        self.serial = trace.serial + 0.5  # type: ignore[assignment]  # just inside the derivative
        self.steps: list[tuple[int, Step]] = []  # each with the number of the derivative's own steps before it
        self.guards: list[tuple[Hashable, Any]] = []  # the decisions that Python branched on, and their values
        self._floats: dict[int, tuple[_Decision, Array]] = {}
        self._close: dict[Site, int] = {}  # how many elements of each site were close

    def inputs(self, given: Iterable[Tracer], direction: Sequence[Array | None] = ()) -> list[Tracer]:
        """Note the function's variables, and return them. Along a `direction`, only the elements it moves count."""
        tracers, key_of = list(given), self._trace.key_of
        self.variables: list[tuple[Any, Array, Any]] = [(key_of(x), x._inner, True) for x in tracers]
        for i, v in enumerate(direction):
            if type(v) is not Tracer:
                self.variables[i] = (*self.variables[i][:2], v is not None and v)
        return tracers

    def results(self, values: Sequence[Array]) -> Sequence[Array]:
        """Note the function's results, and return them with any decision replaced by its value."""
        if not self.steps:
            return values
        self.outputs = [self._key_of(x) for x in values]
        return [x._inner if type(x) is Tracer and x._owner is self else x for x in values]

    @override
    def __enter__(self) -> Self:
        self._order = self._own_order + (watcher.get() is not None)
        self._token = watcher.set(self)
        self._trace.start_watching(self, _watched(self._order > 1, len(PRIMITIVES)))
        return self

    @override
    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        watcher.reset(self._token)
        try:
            if self._close and error is None and self._trace.escape is None:
                self._inspect()
        finally:
            self._forget()

    def _forget(self) -> None:
        self._trace.stop_watching()
        self.variables = []
        if self.steps:  # a decision may outlive the watch, and must not keep all this alive
            self.steps, self.guards, self._floats, self._close = [], [], {}, {}

    def give_up(self) -> None:
        """Inspect the branches so far, and watch no more."""
        if self._close and self.guards:
            self._inspect()
        self._forget()

    def _inspect(self) -> None:
        from fad.transforms.special_points.inspection import inspect_steps  # which imports the derivatives

        def inspect() -> None:
            inspect_steps(self._all_steps(), self.variables, self.guards, self.outputs, self._own_order)

        if staging_scope.get() is not None:
            inspect()
        else:
            key = type(self._trace), self._order, self._trace.n_steps(), *self._close
            is_costly = self._is_costly or self._trace.n_steps() > _COSTLY_STEPS
            point = [x for _, x, _ in self.variables]
            schedule_for(key).run(tuple(self._close.values()), point, inspect, is_costly=is_costly)

    def _all_steps(self) -> list[Step]:
        """The derivative's steps and this watch's in order. Where both noted an operation, this one's comes last."""
        numbered = [*enumerate(self._trace.steps(), 1), *self.steps]
        return [step for _, step in sorted(numbered, key=lambda pair: pair[0])]

    def keep(self, x: Any) -> Any:
        """A constant operand, for a replay. Past a budget it is not kept alive, as the derivative needs none."""
        if type(x) is Tracer and type(x := strip_constant(x)) is Tracer:
            if staging_scope.get() is None:
                self._room -= x.size * x.dtype.itemsize
            return snapshot(x) if self._room > 0 or not x.shape else weakref.ref(snapshot(x))
        if type(x) is not np.ndarray:
            return x
        if x.nbytes < _SMALL_BYTES:
            return x.copy()
        if staging_scope.get() is None and any(x.strides):
            self._room -= x.nbytes
        return x if self._room > 0 or not any(x.strides) else weakref.ref(x)

    def _key_of(self, x: Array) -> Hashable | None:
        """The key of a value, or `None` if it is constant."""
        if type(x) is not Tracer:
            return None
        if x._owner is self:
            return x._tag or self._floats.get(id(x._inner), (None,))[0]
        return self._trace.key_of(x) if x._owner is self._trace else None

    @override
    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        """Apply a primitive that has a decision among its operands, or that the derivative found in `watched`."""
        trace, values, has_decision = self._trace, list(args), False
        for i, x in enumerate(args):
            if type(x) is Tracer and x._owner is self:
                values[i], has_decision = x._inner, True
        if trace.watch is None:
            return bind(primitive, values, params)
        site = self._close_site(primitive, args, params) if primitive.name in SWITCHES else None
        if site is None and not has_decision and not primitive.multiple:
            return trace.process(primitive, args, params, True)
        keys, inner = [self._key_of(x) for x in args], trace.split(values)[0]
        is_traced = any(map(operator.is_not, values, inner))
        run = functools.partial(trace.process, is_watched=True) if is_traced else bind
        is_noted = (has_decision or site is not None) and any(keys)
        operands = [key or self.keep(x) for key, x in zip(keys, inner)] if is_noted else []  # before any write
        if site is not None:
            out = run_at(site, primitive, values, params, run)
        elif primitive.name in _HOLDERS and any(keys):
            out, is_close = self._run_holder(run, primitive, values, params)
            if is_close and not is_noted:
                is_noted, operands = True, [key or self.keep(x) for key, x in zip(keys, inner)]
        else:
            out = run(primitive, values, params)
        results = [self._wrap(x, is_noted) for x in (out if primitive.multiple else [out])]
        if is_noted:
            step = Step(primitive.recorded_as, operands, params, [self._key_of(x) for x in results], site)
            self.steps.append((trace.n_steps(), step))
        return results if primitive.multiple else results[0]

    def _wrap(self, x: Array, is_noted: bool) -> Array:
        """A result as a decision, unless it has a derivative."""
        if type(x) is Tracer and x._owner is self._trace:
            if x._tag is not None:
                return x
            x = x._inner
        if not is_inexact(x):
            return Tracer(self, x, _Decision(), x.shape, x.dtype) if is_noted else x
        # A float has no tag, so that `float()` takes it as it takes any value without a derivative.
        if is_noted and (type(x) is not np.ndarray or self.keep(x) is x or x.nbytes < _SMALL_BYTES):
            self._floats[id(x)] = _Decision(), x
            return Tracer(self, x, None, x.shape, x.dtype)
        return self._trace.wrap(x, None)

    def _close_site(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Site | None:
        """The site of a switch, if it is one and may be close."""
        if self._order == 1 and primitive.name in KINKS and lowest_order(primitive, args) > 1:
            return None
        if not is_switch(primitive, args, params):
            return None
        count = 1  # under `jit` the values are not known yet
        if staging_scope.get() is None:
            count = count_close(primitive, [*map(_primal, args)], params)
            if not count and type(x := args[0]) is Tracer and x._square is not None:  # a result of `abs` or a norm
                count = count_zeros(primitive, _primal(x))
        if not count or not any(map(self._key_of, args)) or (site := site_of(primitive, args)) is None:
            return None
        if not self._is_covered():
            self._note(site, count, args)
        return site

    def _is_covered(self) -> bool:
        """Whether an inner derivative is running whose variables this one moves. Its inspection covers both orders."""
        inner = watcher.get()
        if inner is self or not isinstance(inner, Watch):
            return False
        return any(type(x) is Tracer and x._owner.carries_values and x._tag is not None for _, x, _ in inner.variables)

    def _note(self, site: Site, count: int, args: Sequence[Array]) -> None:
        if site.order <= self._order:
            self._close[site] = self._close.get(site, 0) + count
            if args and args[0].shape and args[0].size > _COSTLY_ELEMENTS:
                self._is_costly = True

    def _run_holder(self, run: Any, primitive: Primitive, args: Sequence[Array], params: Params) -> tuple[Any, bool]:
        """Apply a primitive that holds programs. Gives its results, and whether a site in them may be close."""
        sites = {site for site in _sites_in(primitive, params) if site.order <= self._order}
        if not sites or self._is_covered():
            return run(primitive, args, params), False
        if staging_scope.get() is not None:
            for site in sites:
                self._note(site, 1, ())
            return run(primitive, args, params), True
        pending, outer = set(sites), site_observer.get()

        def observe(site: Site, switch: Primitive, operands: Sequence[Array], params: Params) -> None:
            if site in pending and staging_scope.get() is None:
                values = [_primal(x) for x in operands]
                if count := count_close(switch, values, params):
                    self._note(site, count, values)
                    pending.remove(site)
                    self._is_costly = True
            if outer is not None:
                outer(site, switch, operands, params)

        token = site_observer.set(observe)
        try:
            return run(primitive, args, params), pending != sites
        finally:
            site_observer.reset(token)

    @override
    def concrete(self, tracer: Tracer) -> Any:
        value = concrete(tracer._inner)
        if not is_input_check():
            self.guards.append((tracer._tag, value.copy() if value.shape else value))
        return value

    @override
    def lift(self, x: Array) -> Tracer:
        return as_tracer(x, self._trace)

    @override
    def refuse(self, error: Exception) -> Exception:
        return self._trace.refuse(error)
