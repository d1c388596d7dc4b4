"""`odeint` and `solve_ivp`. The SciPy solver that the user chose integrates both the state and its tangents."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import scipy.integrate
from scipy import sparse
from scipy.optimize import OptimizeResult
from typing_extensions import override

from fad.array.indexing import taken
from fad.array.operands import converted, operand
from fad.capture import hooked
from fad.core.arrays import Array, ArrayLike
from fad.core.context import staging_scope
from fad.core.errors import ConvergenceError
from fad.core.ir import Program, Type, type_of
from fad.core.primitive import Flags
from fad.core.values import as_result
from fad.overrides.scipy.arguments import doubles, real_doubles
from fad.overrides.scipy.integrate.adjoint import SMALL, Backward, Settings
from fad.overrides.scipy.integrate.events import Outline, record_events
from fad.overrides.scipy.solver_calls import (
    COUNT,
    Host,
    Options,
    counts,
    extra_arguments,
    implements_solver,
    on_host,
    settled,
)
from fad.solvers.host_jacobian import HostJacobian
from fad.solvers.ode import checked_times
from fad.solvers.ode_sensitivity import Flow, Method
from fad.solvers.recording import NUMBER, record
from fad.solvers.solving import largest
from fad.solvers.states import as_vector

_BANDS = (("ml", "mu"), ("lband", "uband"))  # the options that say how far the Jacobian reaches from its diagonal
_STEPS_FOR_TANGENTS = 100_000
_SPIKE = 30  # how far the tangents may rise above both the solution and their own reported values
_TIGHTEST = 1e-12
_LSODA_TOLERANCE = 1.49012e-8
_IS_STIFF = {"RK23": False, "RK45": False, "DOP853": False, "Radau": True, "BDF": True}
_INTEGRATED = "Integration successful."
_REACHED = "The solver successfully reached the end of the integration interval."


@functools.lru_cache(maxsize=8)
def _jacobian(field: Program) -> HostJacobian:
    """That of a field, whose state is moved to after the time."""
    *consts, y, t = field.inputs
    return HostJacobian(Program([*consts, t, y], field.equations, field.outputs))


class _SciPyMethod(Method):
    """One of SciPy's ODE solvers with its options.

    `exact_jacobian` says that the user passed a Jacobian. That may close over tracers, so fad's own is used instead.
    """

    copies = 1
    """The length of the state with its tangents, as a multiple of the user's."""

    def __init__(self, name: str, options: Options, exact_jacobian: bool) -> None:
        self.name, self.options, self.exact_jacobian = name, options, exact_jacobian

    @override
    def few_inputs(self, unknowns: int) -> int:
        # The adjoint has to be compiled, which outside jit takes longer than a few solves of a small equation.
        return 3 if staging_scope.get() is None and unknowns <= SMALL else 1

    def statistics(self, n_times: int) -> dict[str, Type]:
        raise NotImplementedError

    def integrate(
        self, f: Callable[..., Any], jacobian: Callable[..., Any] | None, y0: np.ndarray, times: np.ndarray
    ) -> tuple[Any, Any]:
        """The state at each time and SciPy's statistics."""
        raise NotImplementedError

    def functions(self, field: Program, consts: Sequence[Any]) -> tuple[Any, Any]:
        """The vector field, and its Jacobian or `None`, as plain functions of `(y, t)` for SciPy to call."""
        if not self.exact_jacobian or self._is_banded or self.options.get("jac_sparsity") is not None:
            return on_host(field, consts), None
        jacobian = _jacobian(field)
        may_be_sparse = self.settings().stiff and field.output_types[0].dtype.kind == "f"

        def matrix(y: np.ndarray, t: float) -> Any:
            args = [*consts, np.float64(t), y]
            return jacobian.matrix(args) if may_be_sparse and jacobian.is_sparse(args) else jacobian.dense(args)

        return on_host(field, consts), matrix

    @property
    def _is_banded(self) -> bool:
        return any(self.options.get(name) is not None for pair in _BANDS for name in pair)

    def _run(self, field: Program, *args: Any) -> list[Any]:
        *consts, y0, times = args
        f, jacobian = self.functions(field, consts)
        if not np.isfinite(f(y0, times[0])).all():
            raise self.failure("the slope is not finite at the start")
        if self.copies == 1:
            return self._solution(f, jacobian, y0, times)
        # In a fast transition, as of a relaxation oscillator, the tangents spike. An error that is small beside the
        # spike remains when it has passed, so the tolerances must be divided by its height.
        peaks, n, (rtol, atol, *_) = np.abs(y0), len(y0) // self.copies, self.settings()

        def watched(y: np.ndarray, t: float) -> Any:
            np.fmax(peaks, np.abs(y), out=peaks)
            return f(y, t)

        found = self._solution(watched, jacobian, y0, times)
        size, peak = max(largest(peaks[:n]), largest(found[0])), largest(peaks)
        if not peak > _SPIKE * size > 0 or np.max(rtol) <= _TIGHTEST:
            return found
        factor = max(size / peak, _TIGHTEST / np.max(rtol))
        tighter = {"rtol": np.multiply(rtol, factor), "atol": np.multiply(atol, factor)}
        return self._with(options=self.options | tighter)._solution(f, jacobian, y0, times)

    def _solution(
        self, f: Callable[..., Any], jacobian: Callable[..., Any] | None, y0: np.ndarray, times: np.ndarray
    ) -> list[Any]:
        if self._is_banded and self.copies > 1:
            # With each unknown beside its tangents, the Jacobian is still a band.
            order = np.arange(len(y0)).reshape(self.copies, -1).T.ravel()
            ranks = np.argsort(order)
            ys, statistics = self.integrate(lambda y, t: f(y[ranks], t)[order], None, y0[order], np.array(times))
            ys = ys[:, ranks]
        else:
            ys, statistics = self.integrate(f, jacobian, np.array(y0), np.array(times))
        if not np.isfinite(ys).all():
            raise self.failure("the solution is not finite")
        return [ys, *counts(statistics, list(self.statistics(len(times))))]

    def failure(self, reason: str) -> ConvergenceError:
        return ConvergenceError(f"{self.name} failed: {reason}")

    @override
    def solve(self, field: Program, *args: Array) -> list[Array]:
        y0, times = args[-2:]
        results = [Type((len(times), len(y0)), y0.dtype), *self.statistics(len(times)).values()]
        return Host(functools.partial(self._run, field), results, self.name).bind(*args)

    def settings(self) -> Settings:
        """What the adjoint takes over from the options."""
        raise NotImplementedError

    @override
    def adjoint(self, field: Program, needs_grad: Flags) -> Callable[..., Sequence[Array]]:
        return Backward(Flow(field, self), self.settings(), needs_grad).bind

    @override
    def for_tangents(self) -> Self:
        options, doubled = dict(self.options), np.repeat if self._is_banded else np.tile
        options |= {name: doubled(options[name], 2) for name in ("rtol", "atol") if np.ndim(options.get(name, 0))}
        for pair in _BANDS:
            if any(options.get(name) is not None for name in pair):
                options |= {name: 2 * (options.get(name) or 0) + 1 for name in pair}
        if options.get("jac_sparsity") is not None:
            options["jac_sparsity"] = sparse.kron([[1, 0], [1, 1]], sparse.csc_array(options["jac_sparsity"]), "csc")
        if "mxstep" in options:  # the user's limit was chosen with the solution alone in mind
            options["mxstep"] = max(options["mxstep"], _STEPS_FOR_TANGENTS)
        return self._with(
            name=f"{self.name.partition(',')[0]}, in solving for sensitivities,",
            options=options,
            copies=2 * self.copies,
        )

    @override
    def tightened(self, tolerance: float) -> Self:
        given = {name: self.options.get(name) for name in ("rtol", "atol")}
        tighter = {name: tolerance if x is None else np.minimum(x, tolerance) for name, x in given.items()}
        return self._with(options=self.options | tighter)

    def _with(self, **changes: Any) -> Self:
        vars(other := copy.copy(self)).update(changes)
        return other


class _Lsoda(_SciPyMethod):
    @override
    def statistics(self, n_times: int) -> dict[str, Type]:
        floats = dict.fromkeys(("hu", "tcur", "tolsf", "tsw"), Type((n_times - 1,), NUMBER.dtype))
        integers = dict.fromkeys(("nst", "nfe", "nje", "nqu", "mused"), Type((n_times - 1,), COUNT.dtype))
        return floats | integers | dict.fromkeys(("imxer", "lenrw", "leniw"), COUNT)

    @override
    def settings(self) -> Settings:
        rtol, atol = (
            _LSODA_TOLERANCE if self.options[name] is None else self.options[name] for name in ("rtol", "atol")
        )
        return Settings(rtol, atol, self.options["hmax"] or np.inf, None, list(self.statistics(1)).index("nje"))

    @override
    def integrate(
        self, f: Callable[..., Any], jacobian: Callable[..., Any] | None, y0: np.ndarray, times: np.ndarray
    ) -> tuple[Any, Any]:
        with warnings.catch_warnings(action="ignore", category=scipy.integrate.ODEintWarning):
            ys, info = scipy.integrate.odeint(f, y0, times, Dfun=jacobian, full_output=True, **self.options)
        if times[0] != times[-1] and info["message"] != _INTEGRATED:
            raise self.failure(info["message"])
        # Before SciPy 1.17, a solver that has stalled can report success.
        if times[0] != times[-1] and (times[-1] - info["tcur"][-1]) / (times[-1] - times[0]) > 1e-9:
            raise self.failure(f"it stalled at t = {info['tcur'][-1]:g}")
        return ys, info


class _Ivp(_SciPyMethod):
    @override
    def statistics(self, n_times: int) -> dict[str, Type]:
        return dict.fromkeys(("nfev", "njev", "nlu"), COUNT)

    @override
    def settings(self) -> Settings:
        get, method = self.options.get, self.options["method"]
        stiff = _IS_STIFF.get(method.__name__ if isinstance(method, type) else method)
        return Settings(
            get("rtol", 1e-3), get("atol", 1e-6), get("max_step", np.inf), stiff, list(self.statistics(1)).index("njev")
        )

    def report(
        self,
        f: Callable[..., Any],
        jacobian: Callable[..., Any] | None,
        y0: np.ndarray,
        span: np.ndarray,
        t_eval: np.ndarray | None,
        events: Sequence[Callable[..., Any]] | None = None,
    ) -> OptimizeResult:
        options = self.options if jacobian is None else self.options | {"jac": lambda t, y: jacobian(y, t)}
        found = scipy.integrate.solve_ivp(lambda t, y: f(y, t), span, y0, t_eval=t_eval, events=events, **options)
        if not found.success:
            raise self.failure(found.message + (f" It got beyond t = {found.t[-1]:.9g}." if len(found.t) else ""))
        return found

    @override
    def integrate(
        self, f: Callable[..., Any], jacobian: Callable[..., Any] | None, y0: np.ndarray, times: np.ndarray
    ) -> tuple[Any, Any]:
        if not (sign := np.sign(times[-1] - times[0])):
            return np.tile(y0, (len(times), 1)), {}
        distinct, places = np.unique(sign * times, return_inverse=True)
        found = self.report(f, jacobian, y0, times[[0, -1]], sign * distinct)
        return found.y.T[places], found


def _field(
    original: Callable[..., Any], f: Callable[[Array, Array], Any], y0: Array, roots: Sequence[object]
) -> tuple[Program, Sequence[Array]]:
    if y0.ndim != 1:
        raise ValueError("the initial condition y0 must be one-dimensional")
    name, state = original.__name__, type_of(y0)
    return record(lambda y, t: as_vector(f(y, t), state, name), [state, NUMBER], name, roots)


@implements_solver(scipy.integrate.odeint)
def _odeint(original: Callable[..., Any], f: Callable[..., Any], options: Options) -> Any:
    args, y0, times = extra_arguments(options), operand(options.pop("y0")), checked_times(options.pop("t"), "odeint")
    if y0.dtype.kind == "c":
        raise TypeError("odeint cannot integrate a complex state; use solve_ivp")
    tfirst, full_output, jacobian, _ = (options.pop(name) for name in ("tfirst", "full_output", "Dfun", "col_deriv"))
    y0 = np.atleast_1d(converted(y0, NUMBER.dtype))
    field, consts = _field(original, lambda y, t: hooked(f)(*((t, y) if tfirst else (y, t)), *args), y0, [f, args])
    method = _Lsoda("odeint", settled(original, options), jacobian is not None)
    ys, *statistics = map(as_result, Flow(field, method)([*consts, y0, times]))
    info = dict(zip(method.statistics(len(times)), statistics, strict=True), message=_INTEGRATED)
    return (ys, info) if full_output else ys


@implements_solver(scipy.integrate.solve_ivp)
def _solve_ivp(original: Callable[..., Any], f: Callable[..., Any], options: Options) -> OptimizeResult:
    args = () if (given := options.pop("args")) is None else tuple(given)
    y0, span, t_eval = operand(options.pop("y0")), operand(options.pop("t_span")), options.pop("t_eval")
    if span.shape != (2,):
        raise ValueError("t_span must hold two times")
    y0, span = doubles(y0), checked_times(span, "solve_ivp")
    vectorized, dense, jacobian = options.pop("vectorized"), options.pop("dense_output"), options.pop("jac", None)
    field, consts = _field(original, lambda y, t: hooked(f)(t, y[:, None] if vectorized else y, *args), y0, [f, args])
    events, settings, event_consts = record_events(options.pop("events"), args, type_of(y0))
    method = _Ivp("solve_ivp", settled(original, options), jacobian is not None)

    def through(inner: Array, end: Array) -> list[Array]:
        times = checked_times(np.concatenate([span[:1], inner, end]), "solve_ivp, with the ends of t_span,")
        return Flow(field, method)([*consts, y0, times])

    report = OptimizeResult(status=0, message=_REACHED, success=True, t_events=None, y_events=None)
    t_eval, end = None if t_eval is None else as_result(real_doubles(t_eval)), span[1:]
    if t_eval is None or events is not None:
        found, end = Outline(field, method, events, settings).report([*consts, *event_consts], y0, span, t_eval)
        report.update(found)
    else:
        ys, *statistics = through(t_eval, end)
        report.update(zip(method.statistics(0), statistics, strict=True), t=t_eval, y=as_result(ys[1:-1].T))

    def interpolant(t: ArrayLike) -> Array:
        t = operand(t)
        order = np.argsort(t.ravel() * np.sign(span[1] - span[0]))
        ys = through(taken(t.ravel(), order, 0), end)[0][1:-1]
        return as_result(taken(ys, np.argsort(order), 0).T.reshape(len(y0), *t.shape))

    return OptimizeResult(report, sol=interpolant if dense else None)
