"""Matrix functions, and matrix equations. The derivative of `sqrtm` is the solution of a Sylvester equation."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg
from typing_extensions import override

from fad.array.operands import converted, holds_tracer, operand
from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Type
from fad.overrides.numpy.linalg.systems import square_matrices
from fad.overrides.scipy.arguments import doubles
from fad.overrides.scipy.linalg.common import broadcast_stacks, checked, each_matrix, implements_lapack, square
from fad.primitives.checks import can_decide_type, check_that
from fad.primitives.elementwise import stop_gradient
from fad.primitives.linalg.determinants import Gradient
from fad.primitives.linalg.solves import MatrixEquation
from fad.primitives.linalg.stacks import adjoint, attaching, stacked, total
from fad.primitives.products import swapped

_NOT_REAL = "this function of a real matrix is complex, which cannot be known in advance here. Pass a.astype(complex)"


def _frechet(function: Callable[[Any], Any], a: np.ndarray, *directions: Any) -> Any:
    """The Fréchet derivative along each direction. That of f at A along E is the top right of f([[A, E], [0, A]])."""
    if not directions:
        result = function(a)
        if np.iscomplexobj(result) and a.dtype.kind != "c":
            raise ValueError(_NOT_REAL)
        return result
    n, (e, *others) = len(a), directions
    size = np.abs(e).max()
    if not np.isfinite(size + np.abs(a).max()):
        return np.nan
    unit = size / (np.abs(a).max() or 1) or 1  # scale E to the size of A, so that rounding loses neither
    doubled = [np.kron(np.eye(2, dtype=a.dtype), x) for x in (a, *others)]
    doubled[0][:n, n:] = e / unit
    with warnings.catch_warnings(action="ignore"):  # they would be about the block matrix, not the user's
        return unit * _frechet(function, *doubled)[:n, n:]


def _matrix_function(function: Callable[[Any], Any]) -> Callable[[Any], Array]:
    """The override of a matrix function f, as a `Gradient`: f(A) is the transposed gradient of trace(F(A)), F' = f."""
    one = functools.partial(_frechet, function)
    gradient = Gradient(function.__name__, lambda a, *directions: each_matrix(one, a, a, *directions).mT)
    return lambda A: swapped(gradient(square_matrices(square(*checked(False, A)))))


expm = implements_lapack(scipy.linalg.expm)(_matrix_function(scipy.linalg.expm))
logm = implements_lapack(scipy.linalg.logm, refused="disp")(_matrix_function(scipy.linalg.logm))


@implements_lapack(scipy.linalg.fractional_matrix_power)
def fractional_matrix_power(A: ArrayLike, t: ArrayLike) -> Array:
    if not holds_tracer(t) and t == int(t):
        return np.linalg.matrix_power(operand(A), int(t))
    return expm(t * logm(A))


def _bartels_stewart(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray | float:
    """Solve a Sylvester equation, with NaN if it is singular. SciPy's solver would hide LAPACK's report of that."""
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return np.nan
    (r, u), (s, v) = scipy.linalg.schur(a), scipy.linalg.schur(b)
    y, scale, singular = scipy.linalg.get_lapack_funcs("trsyl", (c,))(r, s, u.conj().T @ c @ v)
    return np.nan if singular and c.any() else u @ (y / scale) @ v.conj().T


class _Sylvester(MatrixEquation):
    """`sylvester(a, b, c)` solves `a @ x + x @ b = c`."""

    @override
    def change(self, x: Array, args: Sequence[Array], da: Array | None, db: Array | None) -> Array | None:
        return total(None if da is None else -(da @ x), None if db is None else -(x @ db))

    @override
    def pulled(self, i: int, y: Array, x: Array, args: Sequence[Array]) -> Array:
        return -(swapped(x) @ y if i else y @ swapped(x))


_sylvester = _Sylvester("sylvester", lambda a, b, c: each_matrix(_bartels_stewart, c, a, b, c))


@implements_lapack(scipy.linalg.solve_sylvester)
def solve_sylvester(a: ArrayLike, b: ArrayLike, q: ArrayLike) -> Array:
    a, b, q = checked(True, a, b, q)
    a, b = square(a), square(b)
    if q.shape[-2:] != (a.shape[-1], b.shape[-1]):
        raise ValueError(f"a @ x + x @ b cannot have shape {q.shape} when a has {a.shape} and b has {b.shape}")
    return _sylvester(*broadcast_stacks([a, b, q]))


@implements_lapack(scipy.linalg.solve_continuous_lyapunov, getattr(scipy.linalg, "solve_lyapunov", None))
def solve_continuous_lyapunov(a: ArrayLike, q: ArrayLike) -> Array:
    a, q = map(square, checked(False, a, q))
    return solve_sylvester(a, adjoint(a), q)


@implements_lapack(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: ArrayLike, q: ArrayLike, method: str | None = None) -> Array:
    a, q = map(square, checked(True, a, q))
    n = a.shape[-1]
    method = ("direct" if n < 10 else "bilinear") if method is None else method.lower()
    if method == "direct":
        kron = np.einsum("...ik,...jl->...ijkl", a, np.conjugate(a)).reshape(*a.shape[:-2], n * n, n * n)
        x = np.linalg.solve(np.eye(n * n, dtype=a.dtype) - kron, q.reshape(*q.shape[:-2], n * n, 1))
        return x.reshape(*x.shape[:-2], n, n)
    if method != "bilinear":
        raise ValueError(f"Unknown solver {method}")
    return solve_continuous_lyapunov(*_cayley(a, q))


def _cayley(a: Array, q: Array) -> tuple[Array, Array]:
    """The Cayley transform: the continuous Lyapunov equation that has the same solution as this discrete one."""
    eye = np.eye(a.shape[-1], dtype=a.dtype)
    inverse = np.linalg.inv(a + eye)
    return inverse @ (a - eye), -2 * inverse @ q @ adjoint(inverse)


def _riccati_jvp(
    da: Array | None,
    db: Array | None,
    dq: Array | None,
    dr: Array | None,
    a: Array,
    b: Array,
    r: Array,
    out: Array,
    discrete: bool,
) -> Array:
    """The feedback gain is optimal, so it may be held fixed. The tangent solves the closed loop's Lyapunov equation."""
    seen = adjoint(b) @ out
    gain = np.linalg.solve(r + seen @ b, seen @ a) if discrete else np.linalg.solve(r, seen)
    loop, d_loop = adjoint(a - b @ gain), total(da, None if db is None else -(db @ gain))
    motion = None if d_loop is None else 2 * (loop @ out if discrete else out) @ d_loop
    change = total(motion, dq, None if dr is None else adjoint(gain) @ dr @ gain)
    assert change is not None  # the rule is called with at least one tangent
    change = (change + adjoint(change)) / 2
    loop, change = _cayley(loop, change) if discrete else (loop, -change)
    return _sylvester(loop, adjoint(loop), change)


_RICCATI = {False: scipy.linalg.solve_continuous_are, True: scipy.linalg.solve_discrete_are}
_riccati = stacked(
    "riccati",
    lambda a, *others, discrete: each_matrix(_RICCATI[discrete], a, a, *others),
    lambda a, *others, discrete: a,
    _riccati_jvp,
    "a b q r",
)


def _solve_riccati(discrete: bool, a: ArrayLike, b: ArrayLike, q: ArrayLike, r: ArrayLike) -> Array:
    return _riccati(*broadcast_stacks([doubles(x) for x in checked(True, a, b, q, r)]), discrete=discrete)


for _discrete, _original in _RICCATI.items():
    implements_lapack(_original, ignored="balanced", refused="e s")(functools.partial(_solve_riccati, _discrete))


def _complex_type(a: Type) -> Type:
    return Type(a.shape, np.result_type(a.dtype, np.complex64))


_root_values = stacked("sqrtm_values", lambda a: each_matrix(scipy.linalg.sqrtm, _complex_type(a), a), _complex_type)
_root = attaching("sqrtm", lambda da, out: _sylvester(out, out, da))


@implements_lapack(scipy.linalg.sqrtm, ignored="blocksize", refused="disp")
def sqrtm(A: ArrayLike) -> Array:
    a = square_matrices(*checked(False, A))
    root = _root_values(stop_gradient(a))
    if a.dtype.kind != "c":
        real = ~np.any(np.abs(np.imag(root)) > 0)
        if not can_decide_type(real):
            check_that(real, _NOT_REAL)
        if not can_decide_type(real) or real:
            root = np.real(root)
    return _root(converted(a, root.dtype), root)
