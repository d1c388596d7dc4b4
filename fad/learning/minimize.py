"""`minimize`: SciPy's minimisers over pytrees, with compiled derivatives."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.capture import hooked
from fad.capture.runtime.random import NoRandomDraws
from fad.core.arrays import Array
from fad.core.errors import ArgumentError, BackendError
from fad.learning.optimisers import warn_of_ints
from fad.transforms.autodiff.jacobians import hessian
from fad.transforms.autodiff.reverse import hvp, value_and_grad
from fad.transforms.jit.wrapper import jit
from fad.transforms.pytrees import ravel

_TAKES_PRODUCTS = ("newton-cg", "trust-ncg", "trust-krylov", "trust-constr")

_TAKES_HESSIAN = ("dogleg", "trust-exact")

_TAKES_CONSTRAINTS = ("slsqp", "trust-constr", "cobyla", "cobyqa")


def _start(x0: Any) -> Any:
    """An int in a container is static, but SciPy's users write [0, 0.5] for two variables."""
    if type(x0) in (list, tuple) and all(isinstance(x, int | float) for x in x0):
        return type(x0)(map(float, x0))
    warn_of_ints(x0, "minimize")
    return x0


def minimize(
    f: Callable[..., Any],
    x0: Any,
    args: Sequence[Any] = (),
    *,
    method: str = "L-BFGS-B",
    progress: bool = False,
    **options: Any,
) -> Any:
    """Minimise `f(x, *args)` over a pytree with `scipy.optimize.minimize`, giving it compiled derivatives.

    The result is SciPy's, with `x` a pytree like `x0`. `progress` prints the best value so far, at growing intervals.
    Other options go to SciPy, so `bounds`, `constraints` and `callback` see the vector of `fad.tree.ravel(x)`.

    >>> result = fad.optim.minimize(lambda p, y: np.sum((p["level"] - y) ** 2), {"level": 0.0}, (np.array([1.0, 3.0]),))
    >>> print(result.success, round(result.x["level"], 6))
    True 2.0
    """
    try:
        import scipy.optimize
    except ImportError as error:
        raise BackendError('minimize needs SciPy. Install the "scipy" extra: pip install ".[scipy]"') from error
    start, unravel = ravel(_start(x0))
    if start.dtype.kind == "c" or not start.size:
        raise ArgumentError("minimize needs real numbers to vary; hold complex ones as real and imaginary parts")
    args = args if type(args) is tuple else (args,)  # as SciPy does
    if options.get("constraints") and isinstance(method, str) and method.lower() not in _TAKES_CONSTRAINTS:
        # SciPy would only warn, and report success at a point that breaks them.
        raise ArgumentError(f'{method} would ignore the constraints. Pass method="SLSQP" or method="trust-constr"')

    def flat(vector: Array, *args: Any) -> Array:
        with NoRandomDraws([f, args], "minimize", checks_writes=False):
            return hooked(f)(unravel(vector), *args)

    both, calls, best = jit(value_and_grad(flat)), itertools.count(1), np.inf

    def objective(vector: np.ndarray, *args: Any) -> tuple[float, np.ndarray]:
        nonlocal best
        value, gradient = both(vector, *args)
        best, call = min(best, value), next(calls)
        if progress and call % 10 ** (len(str(call)) - 1) == 0:
            print(f"evaluation {call:>5}   best value {best:<14.8g} gradient norm {np.linalg.norm(gradient):.3g}")
        return float(value), gradient

    if str(method).lower() in _TAKES_HESSIAN:
        options.setdefault("hess", jit(hessian(flat)))
    elif str(method).lower() in _TAKES_PRODUCTS and "hess" not in options:
        options.setdefault("hessp", jit(lambda x, v, *args: hvp(lambda x: flat(x, *args), (x,), (v,))))
    result = scipy.optimize.minimize(objective, start.astype(np.float64), args, method, jac=True, **options)
    result.x = unravel(result.x)
    if progress:
        print(f"{result.message} (value {result.fun:.8g})")
    return result
