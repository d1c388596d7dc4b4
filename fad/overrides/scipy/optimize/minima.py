"""The minimisers and fits of `scipy.optimize`.

The SciPy method that the user chose finds the minimum, which is then differentiated implicitly, as a root of the
conditions in `kkt.py`. Without bounds or constraints, those say that the gradient is 0.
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
from fad.core.errors import ConvergenceError, current_location
from fad.core.ir import Program, Type, Var, type_of
from fad.core.values import as_result
from fad.overrides.scipy.arguments import real_doubles
from fad.overrides.scipy.iterates import calling_back
from fad.overrides.scipy.optimize.constraints import Constraints, record_constraints, with_exact_derivatives
from fad.overrides.scipy.optimize.kkt import NEAR, ActiveSet, Conditions, Minimum
from fad.overrides.scipy.solver_calls import (
    CONVERGED,
    COUNT,
    Host,
    LazyResult,
    Options,
    counts,
    extra_arguments,
    implements_solver,
    on_host,
    refuse,
    refuse_solvers,
)
from fad.primitives.checks import check_that
from fad.primitives.linalg.solves import inverse_or_nan
from fad.process.locks import cached_attribute
from fad.solvers.host_jacobian import HostJacobian
from fad.solvers.recording import NUMBER, record
from fad.solvers.solving import (
    MOST_DENSE,
    at,
    constants,
    jacobian_of,
    largest,
    program_of,
    with_derivatives_of,
)
from fad.solvers.states import as_vector
from fad.transforms.control.rules import vjp_program

_DENSE_HESSIANS = ("dogleg", "trust-exact")
_UNBOUNDED = ("bfgs", "cg", "newton-cg", "trust-krylov", "trust-ncg", *_DENSE_HESSIANS)
_MOST_DENSE_FIT = 1000  # unknowns, beyond which a sparse Jacobian is passed as one, so that the fit iterates with it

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

    constraints: Constraints | None = None

    def __init__(
        self, name: str, function: Program, cost: Program, options: Options, constraints: Constraints | None = None
    ) -> None:
        self.name, self.function, self.cost, self.options, self.constraints = name, function, cost, options, constraints
        needs_grad = (*[False] * (len(cost.inputs) - 1), True)
        seed: ArrayLike = np.float64(1)
        self.gradient = program_of(
            lambda *a: cast(list[Array], vjp_program(cost, a, needs_grad, [seed])[-1:]), cost.input_types
        )

    @cached_attribute
    def conditions(self) -> Conditions:
        return Conditions(self.cost, self.gradient, self.constraints.program if self.constraints else None)

    @cached_attribute
    def derivative(self) -> HostJacobian:
        """The Hessian of a cost, or the Jacobian of residuals."""
        return HostJacobian(self.gradient if self.name == "minimize" else self.function)

    def minimum(self, consts: Sequence[Array], start: Array, low: Array, high: Array) -> tuple[Array, Options]:
        """The point that SciPy found, with the derivatives of the exact minimum, and the other fields of its result.

        `low` and `high` hold the bounds, and then the limits of the constraints.
        """
        vector, rule = self.gradient.input_types[-1], Minimum(self.conditions, self.name, current_location())
        host = Host(self._run, [vector, type_of(low), Type(low.shape, COUNT.dtype), COUNT, COUNT, COUNT], self.name)
        found, refined, side, *tally = host.bind(*constants([*consts, start, low, high]))
        (z,) = rule([*consts, side, low, high, refined])
        report = dict(zip(("status", "nit", "nfev"), tally, strict=True), success=True, message=CONVERGED)
        if self.constraints is not None:
            report |= self.constraints.multipliers(
                self.options, at(self.conditions.balance, *consts, z)[1], vector.size
            )
        return with_derivatives_of(z[: vector.size], found), report

    def _run(self, *args: Any) -> list[Any]:
        *consts, start, low, high = map(np.array, args)
        report = self._search(consts, start, low, high)
        found = np.array(report["x"], float).ravel()
        refined = ActiveSet(self.conditions, consts, low, high).refined(found)
        # Near a minimum a line search may fail by rounding alone, so a failure counts only if the point is poor too.
        if refined is None or refined[2] > (NEAR if report["success"] else 1e-5):
            reason = "that is not near a smooth, isolated minimum. Tighten the tolerances, or smooth any kink"
            reason += ", or remove any redundant constraints" * (self.constraints is not None)
            raise ConvergenceError(
                f"{self.name} stopped where the gradient is {largest(on_host(self.gradient, consts)(found)):.3g}: "
                f"{reason if report['success'] else report['message']}"
            )
        return [found, *refined[:2], *counts(report, ("status", "nit", "nfev"))]

    def _search(self, consts: Sequence[Any], start: np.ndarray, low: np.ndarray, high: np.ndarray) -> Mapping[str, Any]:
        f, options, n, derivative = on_host(self.function, consts), dict(self.options), len(start), self.derivative
        if self.name == "minimize_scalar":
            options["bounds"] = options["bounds"] and (low[0], high[0])
            return scipy.optimize.minimize_scalar(f, tuple(start) or None, **options)
        options["bounds"] = options["bounds"] and Bounds(low[:n], high[:n], **options["bounds"])
        if self.name == "minimize":
            if self.constraints is not None:
                options = self.constraints.options(options, consts, start, low[n:], high[n:])
            hessian = derivative.dense if str(options["method"]).lower() in _DENSE_HESSIANS else derivative.matrix
            exact = {
                "jac": on_host(self.gradient, consts),
                "hess": lambda x: hessian([*consts, x]),
                "hessp": lambda x, p: derivative.product([*consts, x])(p, False),
            }
            return scipy.optimize.minimize(f, start, **options | {k: d for k, d in exact.items() if options[k] is True})
        jacobian = functools.partial(self._jacobian, consts) if options["jac"] is True else None
        if self.name == "least_squares":
            return scipy.optimize.least_squares(f, start, **options | {"jac": jacobian or options["jac"]})
        options |= {"jac": (lambda _, *x: jacobian(x)) if jacobian else options["jac"], "full_output": True}
        zeros = np.zeros(self.function.output_types[0].shape)
        x, _, info, _, status = scipy.optimize.curve_fit(lambda _, *x: f(x), zeros, zeros, start, **options)
        return {"x": x, "success": True, "status": status, "nfev": info["nfev"]}

    def _jacobian(self, consts: Sequence[Any], x: Any) -> Any:
        """That of the residuals, in a form that the method takes."""
        args, solver = [*consts, np.array(x, float)], self.options.get("tr_solver")
        may_be_sparse = self.name == "least_squares" and self.options["method"] != "lm" and solver != "exact"
        if may_be_sparse and (solver or len(x) > _MOST_DENSE_FIT) and self.derivative.is_sparse(args):
            return self.derivative.explicit(args)
        return self.derivative.dense(args)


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


def _minimized(
    original: Callable[..., Any],
    f: Callable[[Array], Any],
    roots: Sequence[object],
    options: Options,
    start: Array,
    limits: list[Array],
) -> OptimizeResult:
    name, vector, given, constraints = original.__name__, type_of(limits[0]), options.pop("constraints", ()), None
    cost, consts = record(lambda x: as_vector(f(x), NUMBER, name), [vector], name, roots)
    if given:
        constraints, more, others = record_constraints(original, given, options, cost.input_types[:-1], vector)
        cost = Program(
            [*cost.inputs[:-1], *[Var(type_of(x)) for x in more], cost.inputs[-1]], cost.equations, cost.outputs
        )
        consts, limits = [*consts, *more], [np.concatenate(pair) for pair in zip(limits, others, strict=True)]
    descent = _Descent(name, cost, cost, with_exact_derivatives(original, options), constraints)
    with calling_back(original, descent.options, [*consts, start, *limits]):
        x, report = descent.minimum(consts, start, *limits)
    fun, gradient = (as_result(at(program, *consts, x)) for program in (cost, descent.gradient))
    # trust-constr has the gradient under another name, and with constraints keeps `jac` for their Jacobians.
    names = ["jac"] * ("v" not in report) + ["grad"] * (str(options["method"]).lower() == "trust-constr")
    return OptimizeResult(report | dict.fromkeys(names, gradient), x=as_result(x), fun=fun)


@implements_solver(scipy.optimize.minimize)
def _minimize(original: Callable[..., Any], f: Callable[..., Any], options: Options) -> OptimizeResult:
    args, start, is_pair = extra_arguments(options), _vector(options.pop("x0"), "x0"), options["jac"] is True
    cost = (lambda x: hooked(f)(x, *args)[0]) if is_pair else (lambda x: hooked(f)(x, *args))
    limits = _limits(options, len(start), in_pairs=True)
    if str(options["method"]).lower() in _UNBOUNDED:  # SciPy warns of any bounds, and ignores them
        limits = [np.full(len(start), -np.inf), np.full(len(start), np.inf)]
    return _minimized(original, cost, [f, args], options, start, limits)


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
    name, options = original.__name__, with_exact_derivatives(original, options)
    if options.get("loss", "linear") not in _LOSSES:
        raise refuse(original, f"the loss {options['loss']!r}", f"Use one of {', '.join(_LOSSES)}, or minimize")
    (loss, curvature), unit = _LOSSES[options.get("loss", "linear")], options.get("f_scale", 1.0) ** 2
    residuals, consts = record(lambda x: _vector(f(x), "the residuals"), [type_of(start)], name, roots)
    cost = program_of(lambda *a: [unit / 2 * np.sum(loss(at(residuals, *a) ** 2 / unit))], residuals.input_types)
    descent = _Descent(name, residuals, cost, options)
    with calling_back(original, descent.options, [*consts, start, *limits]):
        x, report = descent.minimum(consts, start, *limits)
    fun, value, gradient = (at(program, *consts, x) for program in (residuals, cost, descent.gradient))
    arrays = {"x": x, "cost": value, "fun": fun, "grad": gradient}
    report |= {key: as_result(array) for key, array in arrays.items()}
    del report["nit"]

    def jacobian() -> Array:
        weights = np.sqrt(np.maximum(curvature(fun**2 / unit), np.finfo(float).eps))  # SciPy's is that of the loss
        return as_result(weights[:, None] * jacobian_of(residuals, [*consts, x], len(consts)))

    return LazyResult(report, jac=jacobian) if len(x) > MOST_DENSE else OptimizeResult(report, jac=jacobian())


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
