"""The root finders of `scipy.optimize`. SciPy finds the root, and `fad.solvers.implicit` differentiates it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.optimize
from scipy.optimize import OptimizeResult, RootResults

from fad.array.operands import converted, operand
from fad.capture import hooked
from fad.core.arrays import Array
from fad.core.errors import ConvergenceError
from fad.core.ir import Program, Type
from fad.core.values import as_result
from fad.overrides.scipy.iterates import calling_back
from fad.overrides.scipy.optimize.continuity import ContinuousRoot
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
from fad.process.locks import cached_attribute
from fad.solvers.implicit import Jacobian
from fad.solvers.recording import NUMBER, record
from fad.solvers.solving import at, jacobian_program, largest, program_of, tangent_of
from fad.solvers.states import as_vector

_GUESSES = ("x0", "x1", "a", "b", "bracket")
_DERIVATIVES = ("jac", "fprime", "fprime2")
_SCALAR = ("brentq", "brenth", "bisect", "ridder", "toms748", "newton")


class _Search:
    """One of SciPy's root finders with its options, as a function of the residual's constants and the guesses."""

    def __init__(self, name: str, residual: Program, guesses: list[str], options: Options) -> None:
        self.name, self.residual, self.guesses, self.options = name, residual, guesses, options

    @cached_attribute
    def jacobian(self) -> Jacobian:
        return Jacobian(self.residual)

    @cached_attribute
    def slopes(self) -> dict[str, Program]:
        """The first two derivatives of an elementwise function."""

        def derivative(f: Program) -> Program:
            ones = [*[None] * (len(f.inputs) - 1), np.ones(f.input_types[-1].shape)]
            return program_of(lambda *args: [tangent_of(f, args, ones)], f.input_types)

        first = derivative(self.residual)
        return {"fprime": first, "fprime2": derivative(first)}

    def __call__(self, *args: Any) -> list[Any]:
        consts, guesses = args[: -len(self.guesses)], args[-len(self.guesses) :]
        options = self.options | {name: np.array(x)[()] for name, x in zip(self.guesses, guesses, strict=True)}

        def elementwise(program: Program) -> Callable[[Any], Any]:
            f = on_host(program, consts)
            return lambda x: f(x).reshape(np.shape(x))[()]

        is_system = self.name in ("fsolve", "root")
        # The user's derivatives may close over tracers, so fad's equivalents replace them.
        for name in _DERIVATIVES:
            if options.get(name):
                options[name] = self._jacobian(consts) if is_system else elementwise(self.slopes[name])
        x, converged, message, *tally = self._search(elementwise(self.residual), options)
        x = np.array(x, float).ravel()
        # Least squares may end at a minimum and bisection at a jump; MINPACK may see no progress at a perfect root.
        if not converged or "a" in options or "bracket" in options or options.get("method") == "lm":
            loose = max(1e-3, *[10 * (options.get(name) or 0) for name in ("xtol", "rtol", "tol")])
            self._require_root(consts, x, loose if converged else 1e-10, "it is no root" if converged else message)
        return [x, *tally]

    def _jacobian(self, consts: Sequence[Array]) -> Callable[[Any], Any]:
        return on_host(jacobian_program(self.residual), consts)

    def _search(self, f: Callable[[Any], Any], options: Options) -> tuple[Any, bool, str, int, int]:
        """The last point, whether that is the root, SciPy's message, and the numbers of iterations and of calls."""
        search = getattr(scipy.optimize, self.name)
        if self.name == "fsolve":
            x, info, status, message = search(f, **options | {"full_output": True, "col_deriv": False})
            return x, status == 1, message, 0, info["nfev"]
        if self.name == "root":
            if "col_deriv" in (options["options"] or {}):
                options["options"] = options["options"] | {"col_deriv": False}
            found = search(f, **options)
            iterations, calls = counts(found, ("nit", "nfev"))
            return found.x, found.success, found.message, iterations, calls
        if self.name == "root_scalar":
            found = search(f, **options)
        elif np.size(options.get("x0", 0)) == 1:
            found = search(f, **options | {"full_output": True, "disp": False})[1]
        else:
            try:
                x, converged, _ = search(f, **options | {"full_output": True})
            except RuntimeError as error:
                return options["x0"], False, str(error), 0, 0
            return x, converged.all(), "some elements did not converge", 0, 0
        return found.root, found.converged, found.flag, found.iterations, found.function_calls

    def _require_root(self, consts: Sequence[Array], x: np.ndarray, tolerance: float, reason: str) -> None:
        residual = on_host(self.residual, consts)(x)
        step = self.jacobian.host.solver([*consts, x])(residual, False) if residual.any() else 0
        if not np.all(np.abs(step) <= tolerance * (1 + np.abs(x))):
            raise ConvergenceError(
                f"{self.name} stopped where the residual is {largest(residual):.3g}: {' '.join(reason.split())}"
            )


def _find(
    original: Callable[..., Any], f: Callable[..., Any], options: Options, shape: tuple[int, ...]
) -> tuple[Array, Callable[[], Array], Array, Array]:
    """Returns the root, of this shape; a function giving the residual there; and the counts of iterations and calls."""
    name = original.__name__
    args = tuple(options.pop("args")) if name == "newton" else extra_arguments(options)  # `newton` unpacks any sequence
    guesses = {key: operand(options.pop(key)) for key in _GUESSES if options.get(key) is not None}
    if not guesses:
        raise ValueError(f"{name} needs a bracket or a first guess")
    if any(x.dtype.kind == "c" for x in guesses.values()):
        raise refuse(original, "complex unknowns", "Use fad.solvers.root")
    given = [key for key in _DERIVATIVES if options.get(key)]
    returns_derivatives = not all(callable(options[key]) for key in given)
    options |= dict.fromkeys(given, True)
    argument = Type(shape, NUMBER.dtype)

    def value(x: Array) -> Array:
        out = hooked(f)(x, *args)
        return as_vector(out[0] if returns_derivatives else out, argument, name)

    function, consts = record(value, [argument], name, [f, args])
    vector = Type((argument.size,), NUMBER.dtype)
    residual = program_of(lambda *a: [at(function, *a[:-1], a[-1].reshape(shape)).ravel()], [*consts, vector])
    search = _Search(name, residual, list(guesses), settled(original, options))
    operands = [*consts, *[converted(x, NUMBER.dtype) for x in guesses.values()]]
    solve = program_of(Host(search, [vector, COUNT, COUNT], name).bind, operands)
    with calling_back(original, search.options, operands):
        x, iterations, calls = ContinuousRoot(residual, solve, name, search.jacobian)(operands)
    return as_result(x.reshape(shape)), lambda: as_result(at(residual, *consts, x)), iterations, calls


@implements_solver(*[getattr(scipy.optimize, name) for name in _SCALAR])
def _scalar(original: Callable[..., Any], f: Callable[..., Any], options: Options) -> Any:
    shape, full_output = operand(options.get("x0", 0)).shape, options["full_output"]
    if full_output and shape:
        raise refuse(original, "full_output for an array", "Leave it out: a failure to converge raises an error")
    x, _, *tally = _find(original, f, options, shape)
    return (x, RootResults(x, *tally, 0, original.__name__)) if full_output else x


@implements_solver(scipy.optimize.root_scalar)
def _root_scalar(original: Callable[..., Any], f: Callable[..., Any], options: Options) -> RootResults:
    by_default = "newton" if options["x1"] is None else "secant"
    by_default = "halley" if options["fprime2"] else "newton" if options["fprime"] else by_default
    method = options["method"] or (by_default if options["bracket"] is None else "brentq")
    x, _, *tally = _find(original, f, options, ())
    return RootResults(x, *tally, 0, method)


@implements_solver(scipy.optimize.fsolve)
def _fsolve(original: Callable[..., Any], f: Callable[..., Any], options: Options) -> Any:
    x, residual, _, calls = _find(original, f, options, (operand(options["x0"]).size,))
    return (x, {"nfev": calls, "fvec": residual()}, 1, CONVERGED) if options["full_output"] else x


@implements_solver(scipy.optimize.root)
def _root(original: Callable[..., Any], f: Callable[..., Any], options: Options) -> OptimizeResult:
    start, method = operand(options["x0"]), options["method"]
    shape = (start.size,) if method.lower() in ("hybr", "lm") else start.shape
    x, residual, _, calls = _find(original, f, options, shape)
    return OptimizeResult(x=x, fun=residual(), success=True, status=1, message=CONVERGED, nfev=calls, method=method)


refuse_solvers(scipy.optimize, "fixed_point", "Use fad.solvers.fixed_point")
refuse_solvers(scipy.optimize, "anderson broyden1 broyden2 newton_krylov", "Use root with that method")
