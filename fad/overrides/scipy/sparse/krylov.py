"""Iterative solvers of square systems. A derivative is one more solve, with the operator or its transpose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse.linalg
from typing_extensions import override

from fad.array.operands import converted, holds_tracer
from fad.core.arrays import Array
from fad.core.errors import ConvergenceError, current_location, warn_special_point
from fad.core.ir import Type
from fad.core.primitive import Flags
from fad.core.values import as_result
from fad.overrides.scipy.iterates import calling_back
from fad.overrides.scipy.solver_calls import Options, refuse, settled
from fad.overrides.scipy.sparse.dense import as_plain_array
from fad.overrides.scipy.sparse.entries import frozen
from fad.overrides.scipy.sparse.implicit import Implicit, Tangents, change, implements_with_operators
from fad.overrides.scipy.sparse.operators import (
    Form,
    Operator,
    Product,
    as_operator,
    common_dtype,
    composed,
    depends_on_tracers,
    is_hermitian,
    operators_of,
    probe,
    split,
)
from fad.primitives.checks import check
from fad.primitives.linalg.stacks import total
from fad.solvers.host import FLAG, Host
from fad.solvers.solving import constants
from fad.transforms.autodiff.tape import Tape, pull_back
from fad.transforms.custom.rules import Pullback
from fad.transforms.masks import merge, select

_FOR_HERMITIAN = ("cg", "minres")
_BY_RECURRENCE = ("bicg", "bicgstab", "cg", "cgs", "minres", "qmr")
"""The methods that stop when an updated residual is small, which unlike the true one can reach any tolerance."""
_OF_ONE_SOLVE = ("atol", "callback", "callback_type", "check", "M1", "M2", "show", "x0")
_REFINEMENTS = 4


class Method(NamedTuple):
    """One of SciPy's solvers, and its options other than the system."""

    name: str
    options: Options
    may_fail: bool = False
    """Whether a system that it cannot solve for a derivative gives NaN, because it may be singular."""

    def run(self, a: Any, b: np.ndarray, m: Any, **options: Any) -> tuple[np.ndarray, int]:
        options = self.options | options | ({} if m is None else {"M": m})
        return getattr(scipy.sparse.linalg, self.name)(a, b, **options)

    def for_derivatives(self, n: int) -> Method:
        """The same method with a relative tolerance, and no shorter a limit than a cold start may need."""
        options = {name: x for name, x in self.options.items() if name not in _OF_ONE_SOLVE}
        if options.get("maxiter") is not None:
            options["maxiter"] = max(options["maxiter"], 1000 if self.name in ("gcrotmk", "lgmres") else 10 * n)
        return self._replace(options=options)


def _step(method: Method, a: Any, b: np.ndarray, m: Any, rtol: float) -> tuple[np.ndarray, int]:
    """One run of a method. `minres` needs an operator of size near 1, and a complex vector as pairs of reals."""
    if method.name != "minres":
        return method.run(a, b, m, rtol=rtol)
    reals, size = np.ascontiguousarray(b).view(b.real.dtype), (_norm(a) or 1) if m is None else 1

    def on_reals(operator: Any, divisor: float) -> Any:
        def matvec(x: np.ndarray) -> np.ndarray:
            return (operator @ np.ascontiguousarray(x, reals.dtype).view(b.dtype) / divisor).view(reals.dtype)

        return scipy.sparse.linalg.LinearOperator((len(reals),) * 2, matvec, dtype=reals.dtype)

    x, info = method.run(on_reals(a, size), reals, None if m is None else on_reals(m, 1), rtol=rtol)
    return x.astype(reals.dtype).view(b.dtype) / size, info


def _refined(method: Method, near: Any, a: Any, b: np.ndarray, m: Any, rtol: float) -> tuple[np.ndarray, float]:
    """A solution for a `b` of norm 1, corrected until its true residual is small or stalls; and that residual.

    The method iterates with `near`, an operator that is meant to equal `a`.
    """
    x, residual, size = np.zeros_like(b), b, 1.0
    least = 0.0 if method.name in _BY_RECURRENCE else float(np.finfo(b.dtype).eps) ** 0.5
    for _ in range(_REFINEMENTS):
        step, info = _step(method, near, residual / size, m, min(max(rtol / size, least), 0.01))
        better = x + size * step
        residual, former = b - a @ better, size
        if not (size := float(np.linalg.norm(residual))) < former:
            return x, former
        x = better
        if size <= 2 * rtol or size > former / 2 or info:
            break
    return x, size


def _for_derivative(method: Method, operator: Operator, b: np.ndarray, m: Any) -> np.ndarray:
    """Solve with a right-hand side that the user never saw, so trust nothing but the residual."""
    largest, eps = np.max(np.abs(b), initial=0), float(np.finfo(b.dtype).eps)
    if not 0 < largest < np.inf:
        return np.full_like(b, 0 if largest == 0 else np.nan)
    scale = largest * np.linalg.norm(b / largest)
    rtol = max(min(method.options.get("rtol") or eps**0.65, 1e-3), 4 * eps)
    a = operator.on_host()
    attempts = [(method, a), (Method("gcrotmk", {"maxiter": 200}), a)]
    if method.name in _FOR_HERMITIAN and not method.may_fail:
        if not is_hermitian(a):  # as when rows are set for a boundary condition
            attempts[0] = Method("bicgstab", {}), a
        elif operator.form.is_transposed and b.dtype.kind == "f":
            attempts[0] = method, operator.transposed().on_host()
    for attempt, near in attempts[: 1 if method.may_fail else 2]:
        with np.errstate(all="ignore"):
            x, size = _refined(attempt, near, a, (b / scale).astype(b.dtype), m, rtol)
        if size <= 10 * rtol or size <= min(1e3 * eps * _norm(a) * np.linalg.norm(x), eps**0.32):  # as rounding allows
            return scale * x
    if method.may_fail:
        return np.full_like(b, np.nan)
    raise ConvergenceError(
        f"the solve for the derivative of {method.name} did not converge: its relative residual is {size:.3g}. Give a "
        "preconditioner as M, and if the matrix is singular, fix one unknown"
    )


def _norm(a: Any) -> float:
    x = probe(a.shape[1], a.dtype)
    return float(np.linalg.norm(a @ x) / np.linalg.norm(x))


class _Solve(Implicit):
    """x in `a @ x = b`. The operands are the arrays of `a` and of the preconditioner, then `b`, and any first guess."""

    def __init__(self, a: Form, m: Form | None, method: Method, *, is_users: bool) -> None:
        self.a, self.m, self.method, self.is_users, self.__name__ = a, m, method, is_users, method.name
        self.results, self.location = [Type(a.shape[:1], a.dtype)], current_location()

    @override
    def find(self, *values: Any) -> Sequence[Any]:
        (a, m), (b, *guess) = operators_of([self.a, self.m], values), split(values, [self.a, self.m])[-1]
        if not (self.is_users or b.any()):
            return [np.zeros_like(b)]
        if not self.is_users:
            return [_for_derivative(self.method, a, b, m and m.on_host())]
        a, m = a.on_host(), m and m.on_host()
        x, info = self.method.run(a, np.array(b), m, **({"x0": guess[0]} if guess else {}))
        if info or not np.isfinite(x).all():
            raise ConvergenceError(
                f"{self.method.name} did not converge (info is {info}, and the residual is "
                f"{np.linalg.norm(b - a @ x):.3g}), so its result has no derivative. Raise maxiter or rtol, or give a "
                "preconditioner as M"
            )
        return [x]

    def _parts(self, args: Sequence[Array]) -> tuple[Operator, Operator | None, Method]:
        a, m = operators_of([self.a, self.m], args)
        return a, m, self.method.for_derivatives(self.a.shape[0]) if self.is_users else self.method

    def _warn_if_floating(self, *arrays: Any) -> list[bool]:
        """A Laplacian with no fixed value is singular, and a preconditioner or a first guess picks among its solutions.

        Reverse mode needs no such test: its system has no solution if the result depends on that choice.
        """
        a, n = operators_of([self.a], arrays)[0].on_host(), self.a.shape[0]
        if np.linalg.norm(a @ np.ones(n, a.dtype)) <= 10 * np.finfo(a.dtype).eps * _norm(a) * n**0.5:
            warn_special_point(
                f"the matrix of {self.__name__} is singular: its solution is fixed only up to a constant, which M or "
                "x0 decides. In forward mode the tangent of that constant is arbitrary. Fix one unknown",
                self.location,
            )
        return [True]

    @override
    def tangents(self, args: Sequence[Array], out: Sequence[Array], given: Tangents, wanted: Flags) -> Tangents:
        (a, m, method), (da, _, (db, *guess)) = self._parts(args), split(given, [self.a, self.m])
        if self.is_users and (m or guess):
            # The check, which cannot fail, keeps the call in a compiled program.
            warning = Host(self._warn_if_floating, [FLAG], self.__name__)
            check(*warning.bind(*constants(a.arrays)), error=ConvergenceError, message="")
        right = total(db, change(a, da, -out[0]))
        return [None if right is None else solve(a, right, m, method)]

    @override
    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        out, (a, m, method), needed = self(args), self._parts(args), needs_grad[: self.a.count]

        def pullback(g: Tangents) -> Tangents:
            if g[0] is None:
                return [None] * len(args)
            y, found = solve(a.transposed(), g[0], m and m.transposed(), method), []
            if True in needed:

                def product(*variables: Array) -> list[Array]:
                    return [a.form.times(merge(needed, variables, a.arrays), out[0])]

                found = pull_back(product, select(needed, a.arrays), [-y], Tape(self.__name__))
            return [*merge(needed, found), *[None] * (self.m.count if self.m else 0), y, None][: len(args)]

        return out, pullback


def solve(a: Operator, b: Array, m: Operator | None, method: Method) -> Array:
    """x in `a @ x = b`, as part of a derivative."""
    rule = _Solve(a.form, m and m.form, method, is_users=False)
    return rule([*a.arrays, *constants(m.arrays if m else []), converted(b, a.form.dtype)])[0]


def as_vector(x: Any, n: int, dtype: np.dtype[Any], name: str) -> Array:
    x = frozen(converted(as_plain_array(x), dtype))
    if x.shape not in ((n,), (n, 1)):
        raise ValueError(f"{name} has shape {x.shape}, but the matrix needs one of {n} elements")
    return x.reshape(n)


def _shifted(products: Sequence[Product], extras: Sequence[Array], x: Array) -> Array:
    return products[0](x) - extras[0] * x


_NAMES = ("bicg", "bicgstab", "cg", "cgs", "gcrotmk", "gmres", "lgmres", "minres", "qmr", "tfqmr")


@implements_with_operators(*[getattr(scipy.sparse.linalg, name) for name in _NAMES])
def _iterative(original: Any, options: Options) -> tuple[Array, int]:
    name, matrix, b, x0 = original.__name__, options.pop("A"), options.pop("b"), options.pop("x0")
    preconditioner, shift, dtype = options.pop("M", None), options.pop("shift", 0), common_dtype(matrix, b)
    for option in ("CU", "outer_v"):
        if options.get(option) is not None:
            raise refuse(original, option, "Leave it out")
    if depends_on_tracers([options.get("M1"), options.get("M2")]):
        raise refuse(original, "an M1 or M2 that depends on traced values", "Use bicg or gmres, with M")
    a = as_operator(matrix, dtype, name, is_hermitian=name in _FOR_HERMITIAN)
    m = None if preconditioner is None else as_operator(preconditioner, dtype, name, is_hermitian=True)
    n = a.form.shape[0]
    if a.form.shape != (n, n) or (m and m.form.shape != (n, n)):
        raise ValueError(f"{name} needs a square matrix, and a preconditioner of the same shape, not {a.form.shape}")
    if holds_tracer(shift) or shift:
        a = composed(_shifted, [a], [converted(shift, dtype)], (n, n), _shifted)
    guess = [] if x0 is None or isinstance(x0, str) else [as_vector(x0, n, dtype, "x0")]
    method = Method(name, settled(original, options | ({"x0": x0} if isinstance(x0, str) else {})))
    operands = [*a.arrays, *constants(m.arrays if m else []), as_vector(b, n, dtype, "b"), *constants(guess)]
    with calling_back(original, method.options, operands):
        return as_result(_Solve(a.form, m and m.form, method, is_users=True)(operands)[0]), 0
