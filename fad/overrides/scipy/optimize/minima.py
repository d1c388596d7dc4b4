"""The minimisers and fits of `scipy.optimize`.

The SciPy method that the user chose finds the minimum, which is then differentiated implicitly, as a root of the
gradient. An unknown at an active bound has the equation `x = bound` in place of its component of the gradient.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import scipy.optimize
from scipy.optimize import Bounds, OptimizeResult

from fad.array.operands import operand
from fad.capture import hooked
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import ConvergenceError
from fad.core.ir import Program, Type, type_of
from fad.core.values import as_result
from fad.overrides.scipy.arguments import real_doubles
from fad.overrides.scipy.optimize.continuity import SmoothMinimum
from fad.overrides.scipy.solver_calls import (
    CONVERGED,
    COUNT,
    Host,
    Options,
    counts,
    extra_arguments,
    implements_solver,
    on_host,
    refuse,
    refuse_solvers,
    settled,
)
from fad.primitives.checks import check_that
from fad.primitives.linalg.solves import inverse_or_nan
from fad.solvers.implicit import known_root
from fad.solvers.recording import NUMBER, record
from fad.solvers.solving import at, constants, jacobian_of, jacobian_program, largest, program_of, with_derivatives_of
from fad.solvers.states import as_vector
from fad.transforms.control.rules import vjp_program

_REFINEMENTS = 30

# For a squared residual z: the loss, and half of its second derivative with respect to the residual.
_LOSSES: dict[Any, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "linear": (lambda z: z, np.ones_like),
    "soft_l1": (lambda z: 2 * z / (np.sqrt(1 + z) + 1), lambda z: (1 + z) ** -1.5),
    "huber": (lambda z: np.where(z <= 1, z, 2 * np.sqrt(z) - 1), lambda z: np.where(z <= 1, 1.0, 0.0)),
    "cauchy": (np.log1p, lambda z: (1 - z) / (1 + z) ** 2),
    "arctan": (np.arctan, lambda z: (1 - 3 * z * z) / (1 + z * z) ** 2),
}


class _Descent:
    """One of SciPy's minimisers with its options. SciPy is given `function`: `cost` itself, or a fit's residuals."""

    def __init__(self, name: str, function: Program, cost: Program, options: Options) -> None:
        self.name, self.function, self.cost, self.options = name, function, cost, options
        needs_grad = (*[False] * (len(cost.inputs) - 1), True)
        seed: ArrayLike = np.float64(1)
        self.gradient = program_of(
            lambda *a: cast(list[Array], vjp_program(cost, a, needs_grad, [seed])[-1:]), cost.input_types
        )

    def minimum(self, consts: Sequence[Array], start: Array, low: Array, high: Array) -> tuple[Array, Options]:
        """The point that SciPy found, with the derivatives of the exact minimum, and the other fields of its result."""
        vector = self.gradient.input_types[-1]
        host = Host(self._run, [vector, vector, Type(vector.shape, COUNT.dtype), COUNT, COUNT, COUNT], self.name)
        found, refined, side, *tally = host.bind(*constants([*consts, start, low, high]))

        def residual(*args: Array) -> Array:
            *consts, side, bound, x = args
            return np.where(side == 0, at(self.gradient, *consts, x), x - bound)

        bound = np.where(side < 0, low, np.where(side > 0, high, 0))
        x = known_root(residual, [*consts, side, bound], refined, self.name, SmoothMinimum)
        report = dict(zip(("status", "nit", "nfev"), tally, strict=True), success=True, message=CONVERGED)
        return with_derivatives_of(x, found), report

    def _run(self, *args: Any) -> list[Any]:
        *consts, start, low, high = map(np.array, args)
        report = self._search(consts, start, low, high)
        found = np.array(report["x"], float).ravel()
        refined, side, is_minimum = self._refined(consts, found, low, high)
        # Near a minimum a line search may fail by rounding alone, so a failure counts only if the point is poor too.
        if not is_minimum or largest((refined - found) / (1 + np.abs(found))) > (0.05 if report["success"] else 1e-5):
            reason = "that is not near a smooth, isolated minimum. Tighten the tolerances, or smooth any kink"
            raise ConvergenceError(
                f"{self.name} stopped where the gradient is {largest(on_host(self.gradient, consts)(found)):.3g}: "
                f"{reason if report['success'] else report['message']}"
            )
        return [found, refined, side, *counts(report, ("status", "nit", "nfev"))]

    def _search(self, consts: Sequence[Any], start: np.ndarray, low: np.ndarray, high: np.ndarray) -> Mapping[str, Any]:
        f, options = on_host(self.function, consts), dict(self.options)
        if self.name == "minimize_scalar":
            options["bounds"] = options["bounds"] and (low[0], high[0])
            return scipy.optimize.minimize_scalar(f, tuple(start) or None, **options)
        options["bounds"] = options["bounds"] and Bounds(low, high, **options["bounds"])
        if self.name == "minimize":
            hessian = lambda x: on_host(jacobian_program(self.gradient), consts)(x)
            exact = {"jac": on_host(self.gradient, consts), "hess": hessian, "hessp": lambda x, p: hessian(x) @ p}
            return scipy.optimize.minimize(f, start, **options | {k: d for k, d in exact.items() if options[k] is True})
        jacobian = on_host(jacobian_program(self.function), consts) if options["jac"] is True else None
        if self.name == "least_squares":
            return scipy.optimize.least_squares(f, start, **options | {"jac": jacobian or options["jac"]})
        options |= {"jac": (lambda _, *x: jacobian(x)) if jacobian else options["jac"], "full_output": True}
        zeros = np.zeros(self.function.output_types[0].shape)
        x, _, info, _, status = scipy.optimize.curve_fit(lambda _, *x: f(x), zeros, zeros, start, **options)
        return {"x": x, "success": True, "status": status, "nfev": info["nfev"]}

    def _refined(self, consts: Sequence[Any], x: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[Any, Any, Any]:
        """Polish `x` by Newton's method.

        Returns the new point, each unknown's active bound (-1 lower, 1 upper, 0 none), and whether the steps converged.
        """
        gradient, hessian = on_host(self.gradient, consts), on_host(jacobian_program(self.gradient), consts)(x)
        with np.errstate(all="ignore"):
            unhindered = x - gradient(x) / np.abs(hessian.diagonal())
            side = (unhindered > high).astype(int) - (unhindered < low)
            free, x = side == 0, np.where(side < 0, low, np.where(side > 0, high, x))
            inverse = inverse_or_nan(hessian[np.ix_(free, free)])
            previous: ArrayLike = np.inf
            for _ in range(_REFINEMENTS):
                step = inverse @ gradient(x)[free]
                if not largest(step) < previous / 2:
                    break
                x[free], previous = np.clip(x[free] - step, low[free], high[free]), largest(step)
            # At a kink the steps oscillate. Rounding stalls them too, but then the predicted fall in cost is tiny.
            small = np.all(np.abs(step) <= 1e-6 * np.abs(x[free]) + 1e-12 * (1 + largest(x)))
            return x, side, small or abs(step @ gradient(x)[free]) <= 1e-9 * abs(on_host(self.cost, consts)(x))


def _vector(x: ArrayLike, name: str) -> Array:
    if (x := np.atleast_1d(real_doubles(x))).ndim > 1:
        raise ValueError(f"{name} must have at most one dimension, but has shape {x.shape}")
    return x


def _limits(options: Options, n: int, *, in_pairs: bool = False) -> list[Array]:
    """Take the lower and the upper bounds out of the options, since they may be traced.

    `options["bounds"]` is left holding the other arguments of `Bounds`, or `None` if there are no bounds.
    """
    bounds = options["bounds"]
    options["bounds"] = None if bounds is None else {"keep_feasible": getattr(bounds, "keep_feasible", False)}
    if bounds is None or isinstance(bounds, Bounds):
        low, high = getattr(bounds, "lb", -np.inf), getattr(bounds, "ub", np.inf)
    elif in_pairs:
        low, high = [-np.inf if a is None else a for a, _ in bounds], [np.inf if b is None else b for _, b in bounds]
    else:
        low, high = bounds
    return [np.broadcast_to(real_doubles(x), (n,)) for x in (low, high)]


def _plain_options(original: Callable[..., Any], options: Options) -> Options:
    """Replace the user's derivatives, which may close over tracers, by `True`, which asks for fad's equivalent."""
    exact = [key for key in ("jac", "hess", "hessp") if callable(options.get(key)) or options.get(key) == "cs"]
    return settled(original, options | dict.fromkeys(exact, True))


def _minimized(
    original: Callable[..., Any],
    f: Callable[[Array], Any],
    roots: Sequence[object],
    options: Options,
    start: Array,
    limits: list[Array],
) -> OptimizeResult:
    name = original.__name__
    cost, consts = record(lambda x: as_vector(f(x), NUMBER, name), [type_of(limits[0])], name, roots)
    descent = _Descent(name, cost, cost, _plain_options(original, options))
    x, report = descent.minimum(consts, start, *limits)
    fun, jac = (as_result(at(program, *consts, x)) for program in (cost, descent.gradient))
    return OptimizeResult(report, x=as_result(x), fun=fun, jac=jac)


@implements_solver(scipy.optimize.minimize)
def _minimize(original: Callable[..., Any], f: Callable[..., Any], options: Options) -> OptimizeResult:
    if options.pop("constraints"):
        raise refuse(original, "constraints", "Use bounds, or pass the Lagrangian's gradient to fad.solvers.root")
    args, start, is_pair = extra_arguments(options), _vector(options.pop("x0"), "x0"), options["jac"] is True
    cost = (lambda x: hooked(f)(x, *args)[0]) if is_pair else (lambda x: hooked(f)(x, *args))
    return _minimized(original, cost, [f, args], options, start, _limits(options, len(start), in_pairs=True))


@implements_solver(scipy.optimize.minimize_scalar)
def _minimize_scalar(original: Callable[..., Any], f: Callable[..., Any], options: Options) -> OptimizeResult:
    args, bracket = extra_arguments(options), options.pop("bracket")
    start, limits = _vector(() if bracket is None else bracket, "bracket"), _limits(options, 1)
    report = _minimized(original, lambda x: hooked(f)(x[0], *args), [f, args], options, start, limits)
    return OptimizeResult(report, x=report.x[0], jac=report.jac[0])


def _fitted(
    original: Callable[..., Any],
    f: Callable[[Array], Any],
    roots: Sequence[object],
    options: Options,
    start: Array,
    limits: list[Array],
) -> OptimizeResult:
    name, options = original.__name__, _plain_options(original, options)
    if options.get("loss", "linear") not in _LOSSES:
        raise refuse(original, f"the loss {options['loss']!r}", f"Use one of {', '.join(_LOSSES)}, or minimize")
    (loss, curvature), unit = _LOSSES[options.get("loss", "linear")], options.get("f_scale", 1.0) ** 2
    residuals, consts = record(lambda x: _vector(f(x), "the residuals"), [type_of(start)], name, roots)
    cost = program_of(lambda *a: [unit / 2 * np.sum(loss(at(residuals, *a) ** 2 / unit))], residuals.input_types)
    descent = _Descent(name, residuals, cost, options)
    x, report = descent.minimum(consts, start, *limits)
    fun, value, gradient = (at(program, *consts, x) for program in (residuals, cost, descent.gradient))
    weights = np.sqrt(np.maximum(curvature(fun**2 / unit), np.finfo(float).eps))  # SciPy's jac is that of the loss
    jac = weights[:, None] * jacobian_of(residuals, [*consts, x], len(consts))
    arrays = {"x": x, "cost": value, "fun": fun, "jac": jac, "grad": gradient}
    del report["nit"]
    return OptimizeResult(report | {key: as_result(array) for key, array in arrays.items()})


@implements_solver(scipy.optimize.least_squares)
def _least_squares(original: Callable[..., Any], f: Callable[..., Any], options: Options) -> OptimizeResult:
    args, kwargs, start = tuple(options.pop("args")), options.pop("kwargs") or {}, _vector(options.pop("x0"), "x0")
    limits = _limits(options, len(start))
    return _fitted(original, lambda x: hooked(f)(x, *args, **kwargs), [f, args, kwargs], options, start, limits)


def _whitening(sigma: ArrayLike, n: int) -> Callable[[Array], Array]:
    """The map that gives n errors unit covariance. `sigma` holds their standard deviations or their covariance."""
    sigma = real_doubles(1 if sigma is None else sigma)
    if sigma.size == 1 or sigma.shape == (n,):
        return functools.partial(np.multiply, 1 / sigma.ravel())
    if sigma.shape != (n, n):
        raise ValueError("`sigma` has incorrect shape.")
    return functools.partial(np.matmul, np.linalg.inv(np.linalg.cholesky(sigma)))


def _first_guess(low: Array, high: Array) -> Array:
    """SciPy's default `p0`: midway between two bounds, at a distance of 1 from a single bound, and otherwise 1."""
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    low, high = np.where(has_low, low, 0), np.where(has_high, high, 0)
    return np.where(has_high, np.where(has_low, (low + high) / 2, high - 1), low + 1)


@implements_solver(scipy.optimize.curve_fit)
def _curve_fit(original: Callable[..., Any], f: Callable[..., Any], options: Options) -> Any:
    if options.pop("nan_policy") is not None:
        raise refuse(original, "nan_policy", "Leave the missing points out beforehand")
    xdata, ydata, p0 = options.pop("xdata"), real_doubles(options.pop("ydata")), options.pop("p0")
    xdata = real_doubles(xdata) if isinstance(xdata, list | tuple | np.ndarray) else xdata
    for data in (xdata, ydata) if options.pop("check_finite") in (None, True) else ():
        check_that(not isinstance(data, np.ndarray) or np.isfinite(data), "array must not contain infs or NaNs")
    if p0 is None:
        parameters = inspect.signature(f).parameters.values()
        n = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters) - 1
        if n < 1:
            raise ValueError("Unable to determine number of fit parameters.")
    limits = _limits(options, n if p0 is None else operand(p0).size)
    start = _first_guess(*limits) if p0 is None else _vector(p0, "p0")
    whitened = _whitening(options.pop("sigma"), ydata.size)
    absolute, full_output = options.pop("absolute_sigma"), options.pop("full_output")
    fit = _fitted(original, lambda p: whitened(hooked(f)(xdata, *p) - ydata), [f, xdata], options, start, limits)
    covariance, freedom = inverse_or_nan(fit.jac.T @ fit.jac), len(fit.fun) - len(start)
    if not absolute:
        covariance = covariance * (2 * fit.cost / freedom if freedom > 0 else np.nan)
    covariance = as_result(np.where(np.any(np.isnan(covariance)), np.inf, covariance))
    extras = {"nfev": fit.nfev, "fvec": fit.fun}, fit.message, fit.status
    return (fit.x, covariance, *extras) if full_output else (fit.x, covariance)


refuse_solvers(scipy.optimize, "golden brent fminbound", "Use minimize_scalar")
refuse_solvers(scipy.optimize, "fmin fmin_bfgs fmin_cg fmin_l_bfgs_b fmin_ncg fmin_powell fmin_tnc", "Use minimize")
refuse_solvers(scipy.optimize, "leastsq", "Use least_squares")
refuse_solvers(
    scipy.optimize,
    "basinhopping brute differential_evolution direct dual_annealing shgo",
    "Search with plain values, and start minimize from the point found",
)
