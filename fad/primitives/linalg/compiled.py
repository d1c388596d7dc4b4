"""How a compiler computes linear algebra: by factors that equal operands share, and that can leave a loop.

The primitives here exist only in compiled programs. Where LAPACK would raise, or where rounding might
decide whether it does, their results are not finite. `confirmed` then has NumPy compute the original primitive, so
errors, and results for singular and non-finite matrices, are NumPy's own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Primitive, Rule, decomposes
from fad.primitives.elementwise import as_dtype
from fad.primitives.linalg.determinants import cofactors, det, slogdet
from fad.primitives.linalg.factorisations import cholesky, packed_lu, pseudo_inverse
from fad.primitives.linalg.jacobi import SWEEPS, eigenpairs_by_rotations
from fad.primitives.linalg.resolvent import resolution, resolvent
from fad.primitives.linalg.solves import each_system, inv, inverse_or_nan, solve
from fad.primitives.linalg.spectra import eigh, mark_ambiguous, out_of_subspaces, repeated, unaccounted
from fad.primitives.linalg.stacks import as_matrix, as_row, chain_matmul, diagonal_of, no_derivative_where
from fad.primitives.products import matmul, swapped

SMALL = 8
"""The side of the largest matrix whose algorithms are written out in full."""


def pivot_margin(dtype: np.dtype[Any]) -> float:
    """A pivot that is this much smaller than the terms that made it may be zero with LAPACK's rounding."""
    return float(np.finfo(dtype).eps) ** 0.75


def _compiled_only(name: str, abstract: Rule, *, multiple: bool = False) -> Primitive:
    def impl(*args: Any, **params: Any) -> Any:
        raise NotImplementedError(f"{name} has no NumPy implementation")

    return Primitive(name, impl, abstract, multiple=multiple)


lu_factors = _compiled_only(
    "lu_factors",
    lambda a: [a, Type(a.shape[:-1], np.dtype(np.int64)), Type(a.shape[:-2], a.dtype)],
    multiple=True,
)
"""`lu, order, sign = lu_factors(a)`: `a[order]` is L U, by partial pivoting, and `sign` is that permutation's."""
lu_solve = _compiled_only("lu_solve", lambda lu, order, b, transposed: solve.abstract(lu, b))
substitute = _compiled_only("substitute", lambda a, b, lower: solve.abstract(a, b))
"""A triangular solve, which reads only one triangle."""
cholesky_factor = _compiled_only("cholesky_factor", cholesky.abstract)
eigenpairs = _compiled_only("eigenpairs", eigh.abstract, multiple=True)
confirmed = _compiled_only("confirmed", lambda sound, *args, count, **_: list(args[:count]), multiple=True)
"""`confirmed(sound, *results, *operands, count=, primitive=, params=)` gives the `count` results if `sound`.

Otherwise it gives those of the primitive on the operands.
"""

NEVER_RAISE = (lu_factors, lu_solve, substitute, cholesky_factor, eigenpairs)

Attempt = TypeVar("Attempt", bound=Callable[..., Sequence[Array] | None])


def _provided(sound: Array, results: Sequence[Array], primitive: Primitive, *args: Array, **params: Any) -> Any:
    """`primitive(*args, **params)`, whose results are known if `sound`."""
    results = confirmed(sound, *results, *args, count=len(results), primitive=primitive, params=tuple(params.items()))
    return results if primitive.multiple else results[0]


def _attempts(*primitives: Primitive, widen: bool = True, complex_up_to: float = 0) -> Callable[[Attempt], Attempt]:
    """Register a way to compute primitives that gives a list of results, of which the last may not be finite.

    NumPy factors in double precision whatever the dtype. So does this if it is to `widen`, on a target that can.
    Complex matrices are taken up to the side `complex_up_to`.
    """

    def rule(primitive: Primitive, attempt: Attempt, wide: bool) -> Rule:
        def decomposition(*args: Array, **params: Any) -> Any:
            dtype = args[0].dtype
            dtypes = "fdFD" if args[0].shape[-1] <= complex_up_to else "fd"
            if dtype.char not in dtypes or any(x.dtype != dtype or not x.size for x in args):
                return NotImplemented
            results = attempt(
                *[as_dtype(x, np.promote_types(dtype, np.float64)) if wide else x for x in args], **params
            )
            if results is None:
                return NotImplemented
            sound = np.isfinite(np.sum(results[-1]))
            narrowed = [as_dtype(x, dtype if x.dtype.kind == "c" else np.finfo(dtype).dtype) for x in results]
            return _provided(sound, narrowed, primitive, *args, **params)

        return decomposition

    def register(attempt: Attempt) -> Attempt:
        for primitive in primitives:
            for wide in (True, False) if widen else (False,):
                decomposes(primitive)(rule(primitive, attempt, wide))
        return attempt

    return register


def _by_lu(a: Array, b: Array, transposed: bool) -> Array:
    lu, order, _ = lu_factors(a)
    if a.shape[-1] <= SMALL or a.size > a.shape[-1] ** 2:
        return lu_solve(lu, order, b, transposed=transposed)
    return each_system(lambda lu, b: lu_solve(lu, order.ravel(), b, transposed=transposed), lu, b)


@_attempts(solve, complex_up_to=SMALL)
def _solve(a: Array, b: Array, form: str) -> list[Array]:
    if form in ("full", "transposed"):
        return [_by_lu(swapped(a) if form == "transposed" else a, b, form == "transposed")]
    if a.shape[-1] <= SMALL:
        return [substitute(a, b, lower=form == "lower")]
    return [each_system(lambda a, b: substitute(a, b, lower=form == "lower"), a, b)]


@_attempts(inv, inverse_or_nan, complex_up_to=SMALL)
def _inverse(a: Array) -> list[Array]:
    return [_by_lu(a, _identity(a).astype(a.dtype), False)]


def _identity(a: Array) -> Array:
    return np.eye(a.shape[-1], dtype=bool)


@_attempts(slogdet, complex_up_to=SMALL)
def _log_determinant(a: Array) -> list[Array]:
    lu, _, sign = lu_factors(a)
    pivots = diagonal_of(lu)
    directions = pivots / np.abs(pivots) if a.dtype.kind == "c" else np.sign(pivots)
    return [sign * np.prod(directions, -1), np.sum(np.log(np.abs(pivots)), -1)]


@_attempts(det, complex_up_to=SMALL)
def _determinant(a: Array) -> list[Array]:
    n = a.shape[-1]
    if n > SMALL:
        sign, logarithm = _log_determinant(a)
        return [sign * np.exp(logarithm) + 0 * logarithm]
    lu, _, sign = lu_factors(a)
    pivots, least = diagonal_of(lu), np.finfo(a.dtype).tiny ** (1 / n)  # no partial product may underflow
    return [sign * np.prod(np.where(np.abs(pivots) > least, pivots, np.nan), -1)]


@decomposes(cofactors)
def _tiny_cofactors(a: Array, *directions: Array) -> Array:
    n = a.shape[-1]
    if not 2 <= n <= 3 or len(directions) >= n:
        return NotImplemented
    if n == 2:
        return (a, *directions)[-1][..., ::-1, ::-1] * np.array([[1, -1], [-1, 1]], a.dtype)

    def crossed(x: Array, y: Array) -> Array:
        def at(z: Array, i: int, j: int) -> Array:
            return np.roll(z, (-i, -j), (-2, -1))

        return at(x, 1, 1) * at(y, 2, 2) - at(x, 1, 2) * at(y, 2, 1)

    x, y = (a, a, *directions)[-2:]
    return crossed(x, y) + crossed(y, x) if directions else crossed(a, a)


@_attempts(cofactors, complex_up_to=SMALL)
def _cofactors(a: Array, *directions: Array) -> list[Array] | None:
    """By the inverse, where the determinant's condition number allows that, as in `determinants.py`."""
    if len(directions) > 1:
        return None
    (determinant,), b, limits = _determinant(a), swapped(_inverse(a)[0]), np.finfo(a.dtype)
    sound = (np.sum(np.abs(a * b), (-2, -1)) < a.shape[-1] * limits.eps**-0.25) & (np.abs(determinant) > limits.tiny)
    for e in directions:
        b = as_matrix(np.sum(b * e, (-2, -1))) * b - b @ swapped(e) @ b
    return [as_matrix(np.where(sound, determinant, np.nan)) * b]


@_attempts(cholesky)
def _cholesky(a: Array) -> list[Array]:
    return [cholesky_factor(a)]


@_attempts(eigh)
def _eigh(a: Array, uplo: str | None) -> list[Array]:
    if uplo is None and a.shape[-1] in SWEEPS:
        return eigenpairs_by_rotations(a)
    return eigenpairs(a, uplo=uplo or "L")


@_attempts(chain_matmul, widen=False, complex_up_to=np.inf)
def _plain_product(a: Array, b: Array) -> list[Array]:
    return [matmul(a, b)]


@_attempts(resolvent, widen=False)
def _resolvent(a: Array, w: Array, right: Array, left: Array, b: Array, split: int) -> list[Array] | None:
    """For distinct real eigenvalues, which only a symmetric matrix has: its vectors are a well-conditioned basis."""
    if split:
        return None
    widths = as_row(w) - w[..., None]
    quotients = (swapped(left) @ b) / np.where(np.abs(widths) > resolution(w)[..., None], widths, np.nan)
    return [right @ np.where(_identity(a), 0, quotients)]


@decomposes(repeated)
def _repeated(w: Array) -> Array:
    if w.dtype.kind != "f" or not w.size:
        return NotImplemented
    close, edge = np.abs(w[..., 1:] - w[..., :-1]) <= resolution(w), np.zeros((*w.shape[:-1], 1), bool)
    return np.concatenate([edge, close], -1) | np.concatenate([close, edge], -1)


# These change their operands only where eigenvectors are ambiguous.
decomposes(unaccounted)(lambda w, g, ambiguous: _provided(~ambiguous.any(), [ambiguous], unaccounted, w, g, ambiguous))
decomposes(out_of_subspaces)(lambda g, *rest: _provided(~rest[-1].any(), [g], out_of_subspaces, g, *rest))

# These only attach derivatives.
decomposes(mark_ambiguous)(lambda w, v, ambiguous, orthogonal: [w, v])
decomposes(no_derivative_where)(lambda x, y: np.where(y, x, x))
decomposes(packed_lu)(lambda a, value: value)
decomposes(pseudo_inverse)(lambda a, x, null: [x, null])
