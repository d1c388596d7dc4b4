"""`lsqr` and `lsmr`, which find `pinv(a) @ b`. The derivative is that of the pseudo-inverse, at constant rank."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse.linalg
from typing_extensions import override

from fad.array.operands import converted, holds_tracer
from fad.core.arrays import Array
from fad.core.errors import ConvergenceError
from fad.core.ir import Type
from fad.core.primitive import Flags
from fad.core.values import as_result
from fad.overrides.scipy.solver_calls import COUNT, Options, refuse, settled
from fad.overrides.scipy.sparse.implicit import Implicit, Tangents, adjoint_change, change, implements_with_operators
from fad.overrides.scipy.sparse.krylov import as_vector
from fad.overrides.scipy.sparse.operators import Form, Operator, Product, as_operator, common_dtype, composed, split
from fad.primitives.linalg.stacks import conjugated, total
from fad.solvers.solving import constants, with_derivatives_of
from fad.transforms.custom.rules import Pullback

_FAILURES = {3: "the condition number exceeds conlim", 6: "the matrix is too ill-conditioned", 7: "it ran out of steps"}
_FIGURES = {"lsqr": 6, "lsmr": 5}  # how many norms each reports, after the solution and two counts


def _require_convergence(name: str, reason: int) -> None:
    if reason in _FAILURES:
        raise ConvergenceError(
            f"{name} did not converge, since {_FAILURES[reason]}, so its result has no derivative. Allow more steps, "
            "loosen atol and btol, or give a damp"
        )


class _Pseudoinverse(Implicit):
    """`pinv(a) @ b`, as part of a derivative. The operands are the arrays of `a`, and then `b`."""

    def __init__(self, a: Form, name: str, tolerance: float) -> None:
        self.a, self.__name__, self.tolerance = a, name, tolerance
        self.results = [Type(a.shape[1:], a.dtype)]

    @override
    def find(self, *values: Any) -> Sequence[Any]:
        b, steps = values[-1], 20 * min(self.a.shape) + 100
        if not 0 < (scale := np.max(np.abs(b), initial=0)) < np.inf:
            return [np.full(self.a.shape[1], 0 if scale == 0 else np.nan)]
        solve = getattr(scipy.sparse.linalg, self.__name__)
        x, reason, *_ = solve(self.a.on_host(values[:-1]), b / scale, 0.0, self.tolerance, self.tolerance, 0, steps)
        _require_convergence(f"the solve for the derivative of {self.__name__}", reason)
        return [scale * x]

    def _solved(self, a: Operator, b: Any) -> Array:
        return _Pseudoinverse(a.form, self.__name__, self.tolerance)([*a.arrays, b])[0]

    def _solved_adjoint(self, a: Operator, b: Any) -> Array:
        return conjugated(self._solved(a.transposed(), conjugated(b)))

    @override
    def tangents(self, args: Sequence[Array], out: Sequence[Array], given: Tangents, wanted: Flags) -> Tangents:
        (arrays, (b, *_)), (da, (db, *_)), x = split(args, [self.a]), split(given, [self.a]), out[0]
        a = Operator(self.a, arrays)
        if (moved := change(a, da, -x)) is None:
            return [None if db is None else self._solved(a, db)]
        across = self._solved_adjoint(a, adjoint_change(a, da, b - a(x)))  # the range turns towards the residual
        along: Any = adjoint_change(a, da, self._solved_adjoint(a, x))  # and the null space turns towards the solution
        return [self._solved(a, total(db, moved, across, -a(along))) + along]

    @override
    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        if True in needs_grad[: self.a.count]:
            return super().record(args, needs_grad)
        a = Operator(self.a, args[: self.a.count])

        def pullback(g: Tangents) -> Tangents:
            y = None if g[0] is None else self._solved(a.transposed(), g[0])
            return [y if i == self.a.count else None for i in range(len(args))]

        return self(args), pullback


class _UsersSolve(_Pseudoinverse):
    """The step from the first guess, and the solver's figures, found as the user asked.

    After the operands of the damped problem for that step, it takes the user's own `b`, `damp` and any guess.
    """

    def __init__(self, a: Form, undamped: Form, name: str, options: Options) -> None:
        real = np.finfo(a.dtype)
        super().__init__(a, name, max(min(options["atol"], options["btol"], real.eps**0.65), float(real.eps)))
        self.undamped, self.options = undamped, options
        self.results = [*self.results, COUNT, COUNT, *[Type((), np.dtype(float))] * _FIGURES[name]]

    @override
    def find(self, *values: Any) -> Sequence[Any]:
        a, (_, b, damp, *guess) = self.undamped.on_host(values[: self.undamped.count]), values[self.a.count :]
        solve = getattr(scipy.sparse.linalg, self.__name__)
        x, reason, *figures = solve(a, np.array(b), float(damp), x0=guess[0].copy() if guess else None, **self.options)
        _require_convergence(self.__name__, reason)
        return [x - guess[0] if guess else x, reason, *figures][: len(self.results)]


def _stacked(products: Sequence[Product], extras: Sequence[Array], x: Array) -> Array:
    return np.concatenate([products[0](x), extras[0] * x])


def _unstacked(products: Sequence[Product], extras: Sequence[Array], y: Array) -> Array:
    rows = len(y) - len(extras[0])
    return products[0](y[:rows]) + extras[0] * y[rows:]


@implements_with_operators(scipy.sparse.linalg.lsqr, scipy.sparse.linalg.lsmr)
def _least_squares(original: Any, options: Options) -> tuple[Any, ...]:
    name, matrix, b, damp, x0 = original.__name__, *[options.pop(key) for key in ("A", "b", "damp", "x0")]
    if options.get("calc_var"):
        raise refuse(original, "calc_var", "Leave it out")
    dtype = common_dtype(matrix, b, np.float64(0) if name == "lsqr" else None)
    undamped = a = as_operator(matrix, dtype, name)
    rows, columns = a.form.shape
    b, guess = as_vector(b, rows, dtype, "b"), [] if x0 is None else [as_vector(x0, columns, dtype, "x0")]
    right = b - a(guess[0]) if guess else b
    if holds_tracer(damp) or damp:
        diagonal = converted(damp, dtype) * np.ones(columns, dtype)
        a = composed(_stacked, [a], [diagonal], (rows + columns, columns), _unstacked)
        right = np.concatenate([right, np.zeros(columns, dtype)])
    damp = converted(damp, np.float64)
    rule = _UsersSolve(a.form, undamped.form, name, settled(original, options))
    step, reason, steps, *figures = rule([*a.arrays, right, *constants([b, damp, *guess])])
    x = guess[0] + step if guess else step
    figures = _with_norms(name, figures, x, step, b - undamped(x), damp)
    return as_result(x), reason, steps, *figures, *[np.zeros(columns)] * (name == "lsqr")


def _with_norms(name: str, figures: list[Array], x: Array, step: Array, residual: Array, damp: Array) -> list[Array]:
    """Give derivatives to the figures that are norms of the solution and the residuals. The others are estimates."""
    damped = np.linalg.norm(np.concatenate([residual, damp * step]))
    norms: dict[int, Any] = {0: np.linalg.norm(residual), 1: damped, 5: np.linalg.norm(step)}
    norms = norms if name == "lsqr" else {0: damped, 4: np.linalg.norm(x)}
    return [with_derivatives_of(norms[i], figure) if i in norms else figure for i, figure in enumerate(figures)]
