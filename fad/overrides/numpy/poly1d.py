"""Polynomials, as coefficients with the highest power first.

NumPy drops leading zeros from some results. A traced coefficient that is 0 still has a derivative, so here it stays.
"""

from __future__ import annotations

import operator
import warnings
from typing import Any

import numpy as np

from fad.array.operands import converted, holds_tracer, inexact, operand, promoted_arrays, unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.tracing import Tracer, strip_constant
from fad.overrides.numpy.cumulative import running
from fad.overrides.numpy.joining import concatenate
from fad.primitives.checks import can_decide_type, check_that
from fad.primitives.cumulative import padded
from fad.primitives.elementwise import stop_gradient
from fad.primitives.movement import broadcast_to, flattened
from fad.primitives.roots import roots_of


def _coefficients(p: ArrayLike) -> Array:
    if isinstance(p, np.poly1d):
        raise unsupported("arithmetic with an np.poly1d", "Use its .coeffs")
    p = operand(p)
    if p.ndim > 1:
        raise ValueError(f"a polynomial's coefficients must be 1d, but have shape {p.shape}")
    return flattened(p)


@implements(np.poly1d, aliases=True)
def poly1d(c_or_r: ArrayLike, r: bool = False, variable: str | None = None) -> np.poly1d:
    return np.poly1d(operand(c_or_r) if holds_tracer(c_or_r) else c_or_r, r, variable)


@implements(np.vander)
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    x = operand(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    if (columns := len(x) if N is None else operator.index(N)) < 0:
        raise ValueError("negative dimensions are not allowed")
    factors = broadcast_to(converted(x, np.promote_types(x.dtype, int))[:, None], (len(x), max(columns - 1, 0)))
    powers = padded(running(np.multiply, factors), 1)[:, :columns]
    return powers if increasing else powers[:, ::-1]


@implements(np.polyval)
def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    if isinstance(x, np.poly1d):
        raise unsupported("composition with an np.poly1d", "Use np.polymul and np.polyadd on its .coeffs")
    x = operand(x)
    total = broadcast_to(x.dtype.type(0), x.shape)
    for coefficient in operand(p):
        total = total * x + coefficient
    return total


def _aligned(a1: ArrayLike, a2: ArrayLike) -> tuple[Array, Array]:
    p, q = _coefficients(a1), _coefficients(a2)
    n = max(len(p), len(q))
    return np.pad(p, (n - len(p), 0)), np.pad(q, (n - len(q), 0))


implements(np.polyadd)(lambda a1, a2: np.add(*_aligned(a1, a2)))
implements(np.polysub)(lambda a1, a2: np.subtract(*_aligned(a1, a2)))


@implements(np.polymul)
def polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    factors = [strip_constant(_coefficients(p)) for p in (a1, a2)]
    first, second = (p if type(p) is Tracer else np.poly1d(p).coeffs for p in factors)
    return np.convolve(first, second)


@implements(np.polydiv)
def polydiv(u: ArrayLike, v: ArrayLike) -> tuple[Array, Array]:
    """The remainder has one coefficient fewer than `v`, or those of `u` if that is shorter."""
    rest, divisor = promoted_arrays(inexact(_coefficients(u)), inexact(_coefficients(v)))
    zero, quotient, n = np.zeros(1, rest.dtype), [], len(divisor)
    while len(rest) >= n:
        quotient.append(rest[:1] / divisor[0])
        rest = concatenate([rest[1:n] - quotient[-1] * divisor[1:], rest[n:]])
    return concatenate(quotient or [zero]), rest if len(rest) else zero


def _times(m: int) -> int:
    if int(m) < 0:
        raise ValueError("the order of a derivative or an integral must not be negative")
    return int(m)


@implements(np.polyder)
def polyder(p: ArrayLike, m: int = 1) -> Array:
    p = _coefficients(p)
    for _ in range(_times(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    p, m, constants = _coefficients(p), _times(m), _coefficients(0.0 if k is None else k)
    if len(constants) == 1 and m > 1:
        constants = constants * np.ones(m)
    if len(constants) < m:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    for i in range(m):
        p = concatenate([p / np.arange(len(p), 0, -1), constants[i : i + 1]])
    return p


def _from_roots(zeros: Array) -> Array:
    p = np.ones(1, zeros.dtype)
    for zero in zeros:
        p = padded(p, 0, at_end=True) - zero * padded(p, 0)
    return p


def _nearly_repeated(matrix: Array) -> Array:
    """Whether some eigenvalues are too close, or their vectors too nearly parallel, to have accurate derivatives."""
    values, vectors = np.linalg.eig(matrix)
    eps = np.finfo(matrix.dtype).eps
    close = np.abs(values[:, None] - values) <= eps**0.25 * np.abs(values) + 100 * eps * np.max(np.abs(matrix))
    return (np.sum(close) > len(matrix)) | (np.linalg.svd(vectors, compute_uv=False)[-1] < eps**0.25)


def _characteristic(matrix: Array) -> Array:
    """The characteristic polynomial, from the eigenvalues.

    Repeated eigenvalues have no derivative. The derivative then comes from the Faddeev-LeVerrier recurrence, which is
    smooth but loses digits on a wide spectrum.
    """
    fixed, identity = stop_gradient(matrix), np.eye(len(matrix), dtype=matrix.dtype)
    repeated = _nearly_repeated(fixed)
    p = _from_roots(np.linalg.eigvals(np.where(repeated, fixed, matrix)))
    p = p if matrix.dtype.kind == "c" else p.real
    value, factor, adjugate, smooth = stop_gradient(p), np.where(repeated, matrix, 0), identity, [p.dtype.type(1)]
    with np.errstate(all="ignore"):
        for k in range(1, len(matrix) + 1):
            product = factor @ adjugate
            coefficient = -np.trace(product) / k
            smooth.append(value[k] + (coefficient - stop_gradient(coefficient)))
            adjugate = product + smooth[-1] * identity
    return np.where(repeated, np.stack(smooth), p)


@implements(np.poly)
def poly(seq_of_zeros: ArrayLike) -> ArrayLike:
    """Under `vmap` and inside `scan` complex zeros give complex coefficients, even if they come in conjugate pairs."""
    given = inexact(seq_of_zeros)
    if given.ndim > 2 or (given.ndim == 2 and not given.shape[0] == given.shape[1] > 0):
        raise ValueError("input must be 1d or non-empty square 2d array.")
    if not given.size:
        return np.float64(1)
    p = _characteristic(given) if given.ndim == 2 else _from_roots(flattened(given))
    if given.dtype.kind != "c":
        return p
    zeros = np.linalg.eigvals(stop_gradient(given)) if given.ndim == 2 else flattened(given)
    paired = np.all(np.sort(zeros) == np.sort(np.conjugate(zeros)))
    return p.real if can_decide_type(paired) and paired else p


@implements(np.roots)
def roots(p: ArrayLike) -> Array:
    """Under `vmap` and inside `scan` the degree cannot depend on the values, so the first coefficient must not be 0."""
    p = inexact(_coefficients(p))
    used, start, stop = p != 0, 0, len(p)
    if not can_decide_type(used):
        check_that(used[:1], "under vmap and in control flow, np.roots needs a first coefficient that is not 0")
    elif np.any(used):
        start, stop = int(np.argmax(used)), len(p) - int(np.argmax(used[::-1]))
    else:
        return np.empty(0)
    found: Array = np.empty(0)
    fixed = stop_gradient(p)[start:stop]
    if (degree := len(fixed) - 1) > 0:
        companion = concatenate([-fixed[None, 1:] / fixed[0], np.eye(degree - 1, degree, dtype=p.dtype)])
        found = np.linalg.eigvals(companion)
        # From NumPy 2.5 on eigenvalues are always complex, but roots are still real when they can be.
        if found.dtype != p.dtype and can_decide_type(real := np.all(found.imag == 0)) and real:
            found = found.real
    return roots_of(*promoted_arrays(p, concatenate([found, np.zeros(len(p) - stop, found.dtype)])))


@implements(np.polyfit)
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: ArrayLike | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    x, y, order = inexact(x), inexact(y), int(deg) + 1
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or not x.size or y.ndim > 2 or y.shape[:1] != x.shape:
        raise TypeError(f"expected a non-empty vector x and a 1D or 2D y of its length, but got {x.shape}, {y.shape}")
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    basis = vander(x, order)
    if w is not None:
        if (w := inexact(w)).shape != x.shape:
            raise TypeError("expected w to be a vector of the length of y")
        basis, y = basis * w[:, None], converted((y.T * w).T, y.dtype)
    norms = np.sqrt(np.sum(basis * basis, 0))
    basis = basis / norms
    solution, residuals, rank, singular_values = np.linalg.lstsq(basis, y, rcond)
    solution = (solution.T / norms).T
    if full:
        return solution, residuals, rank, singular_values, rcond
    if type(strip_constant(rank)) is not Tracer and rank != order:
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=4)
    if not cov:
        return solution
    covariance = np.linalg.inv(basis.T @ basis) / (norms[:, None] * norms)
    covariance = covariance if y.ndim == 1 else covariance[:, :, None]
    if cov == "unscaled":
        return solution, covariance
    if len(x) <= order:
        raise ValueError("the number of data points must exceed order to scale the covariance matrix")
    return solution, covariance * (residuals / (len(x) - order))
