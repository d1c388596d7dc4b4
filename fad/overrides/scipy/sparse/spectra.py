"""`eigsh` and `svds`: a few eigenpairs of `a v = w m v`, where `vᴴ m v = 1`.

A value's derivative is `vᴴ (da - w dm) v`. A vector's has a part along the other vectors that were found, which is a
quotient by the gaps, and a part outside them, which is one solve with `a - w m` deflated of those vectors.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse.linalg
from typing_extensions import override

from fad.array.operands import converted
from fad.core.arrays import Array
from fad.core.errors import ConvergenceError, UnsupportedError
from fad.core.ir import Type
from fad.core.primitive import Flags
from fad.core.values import as_result
from fad.overrides.scipy.solver_calls import Options, refuse, settled
from fad.overrides.scipy.sparse.implicit import Implicit, Tangents, change, implements_with_operators
from fad.overrides.scipy.sparse.krylov import Method, as_vector, solve
from fad.overrides.scipy.sparse.operators import (
    Form,
    Operator,
    Product,
    as_operator,
    common_dtype,
    composed,
    is_hermitian,
    operators_of,
    probe,
    split,
)
from fad.overrides.scipy.sparse.systems import solver_for
from fad.primitives.elementwise import chain, stop_gradient
from fad.primitives.linalg.stacks import adjoint, conjugated, total
from fad.solvers.solving import constants

_BY_PRODUCTS = Method("minres", {"rtol": 1e-12}, may_fail=True)
_BY_SHIFT = Method("gmres", {"rtol": 1e-12, "restart": 50, "maxiter": 10}, may_fail=True)


def _deflated(products: Sequence[Product], extras: Sequence[Array], x: Array) -> Array:
    """`a - w m`, with `weights` added to the eigenvalues of the known vectors, whose `images` are `m v`."""
    w, images, weights = extras
    shifted = products[0](x) - w * (products[1](x) if products[1:] else x)
    return shifted + images @ (weights * conjugated(conjugated(x) @ images))


def _deflated_inverse(products: Sequence[Product], extras: Sequence[Array], x: Array) -> Array:
    """A preconditioner for `_deflated`, from the inverse at the user's shift."""
    vectors, images, scale = extras
    known = conjugated(conjugated(x) @ vectors)
    y = products[0](x - images @ known)
    return y + vectors @ (known / scale - conjugated(conjugated(y) @ images))


class _ShiftedInverse(Form):
    """The inverse of `a - sigma m`, for stored matrices. It is only a preconditioner, so it is never traced."""

    def __init__(self, a: Form, m: Form | None) -> None:
        self.a, self.m, self.shape, self.dtype = a, m, a.shape, a.dtype
        self.count = a.count + (m.count if m else 0) + 1

    @override
    def product(self, arrays: Sequence[np.ndarray]) -> Product:
        of_a, of_m, (sigma,) = split(arrays, [self.a, self.m])
        m = self.m.on_host(of_m) if self.m else scipy.sparse.eye_array(self.shape[0], dtype=self.dtype)
        return solver_for(scipy.sparse.csc_array(self.a.on_host(of_a)) - sigma * scipy.sparse.csc_array(m))


class _Pencil(NamedTuple):
    """The two operators, and the inverse at the shift if there is one."""

    a: Operator
    m: Operator | None
    inverse: Operator | None


def _columns(f: Any, v: Array) -> Array | None:
    columns = [f(v[:, i]) for i in range(v.shape[1])]
    return None if columns[0] is None else np.stack(columns, 1)


def _pair_tangents(pencil: _Pencil, da: Tangents, dm: Tangents, w: Array, v: Array, vectors: bool) -> Tangents:
    """The tangents of the values and, if asked, of the `vectors`."""
    a, m, inverse = pencil
    d_images = m and _columns(lambda x: change(m, dm, x), v)
    moved = total(_columns(lambda x: change(a, da, x), v), None if d_images is None else d_images * -w)
    if moved is None:
        return []
    dw = np.real(np.sum(conjugated(v) * moved, 0))
    if not vectors:
        return [dw]
    images: Any = _columns(m, v) if m else v
    r = probe(len(v), v.dtype)
    mr = m(r) if m else r
    scale = stop_gradient(np.linalg.norm(a(r)) / np.linalg.norm(mr) + np.max(np.abs(w)))
    eps, is_same = float(np.finfo(w.dtype).eps), np.eye(len(w), dtype=bool)
    gaps, inner = w - w[:, None], adjoint(v) @ moved
    is_tied = np.abs(stop_gradient(gaps)) <= eps**0.65 * np.max(np.abs(stop_gradient(w))) + 4 * eps * scale
    along = inner * np.where(is_tied, 0, 1 / np.where(is_tied, 1, gaps))
    if d_images is not None:
        along = along - is_same * np.real(np.sum(conjugated(v) * d_images, 0)) / 2
    rest, shape = images @ inner - moved, a.form.shape
    preconditioner = inverse and composed(_deflated_inverse, [inverse], [v, images, scale], shape)
    outside = []
    for i in range(len(w)):
        deflated = composed(_deflated, [a, m] if m else [a], [w[i], images, scale + w[i] - w], shape)
        outside.append(solve(deflated, rest[:, i], preconditioner, _BY_SHIFT if inverse else _BY_PRODUCTS))
    is_ambiguous = np.any(is_tied & ~is_same, 0)
    return [dw, chain(v @ along + np.stack(outside, 1), np.where(is_ambiguous, np.nan, 1.0))]


def _repeatable(original: Any, options: Options) -> Options:
    """Options with a fixed seed. A solve may be repeated for its derivative, and must then choose the same vectors."""
    seed = {"rng": 0} if "rng" in inspect.signature(original).parameters else {}
    return {name: x for name, x in options.items() if name not in ("rng", "random_state")} | seed


def _phases(v: np.ndarray) -> np.ndarray:
    """Factors that give each vector the same sign at nearby matrices, where ARPACK's is left to chance."""
    overlaps = probe(len(v), v.dtype, 3) @ v
    return np.where(overlaps == 0, 1, np.sign(overlaps).conj())


def _converged(solver: Any, /, *args: Any, **options: Any) -> Any:
    try:
        return solver(*args, **options)
    except scipy.sparse.linalg.ArpackNoConvergence as error:
        raise ConvergenceError(f"{solver.__name__} did not converge ({error}). Raise maxiter, ncv or tol") from error


class _Pairs(Implicit):
    """Eigenvalues, with or without their vectors. The order of SciPy's values depends on which it is."""

    def __init__(self, forms: Sequence[Form | None], options: Options, has_vectors: bool) -> None:
        self.forms, self.options, self.has_vectors = forms, options, has_vectors
        a: Any = forms[0]
        k, real = options["k"], np.finfo(a.dtype).dtype
        self.results = [Type((k,), real), Type((a.shape[0], k), a.dtype)][: 1 + has_vectors]

    def pencil(self, args: Sequence[Any]) -> tuple[_Pencil, Sequence[Any], Sequence[Any]]:
        """The pencil, and the arrays of its two operators, for operands or for their tangents."""
        raise NotImplementedError

    @override
    def tangents(self, args: Sequence[Array], out: Sequence[Array], given: Tangents, wanted: Flags) -> Tangents:
        pencil, (_, da, dm) = self.pencil(args)[0], self.pencil(given)
        if self.has_vectors:
            return _pair_tangents(pencil, da, dm, out[0], out[1], wanted[1])
        w, v = type(self)(self.forms, self.options, True)(args)
        order = np.argsort(stop_gradient(w))[np.argsort(np.argsort(stop_gradient(out[0])))]
        return _pair_tangents(pencil, da, dm, out[0], np.take(v, order, 1), False)


class _Eigsh(_Pairs):
    """The operands are the arrays of A, M, Minv and OPinv, then sigma, and any v0.

    For buckling, A is the definite matrix. So the values are then the reciprocals, which belong to the pencil (M, A).
    """

    __name__ = "eigsh"

    @override
    def find(self, *values: Any) -> Sequence[Any]:
        sigma, *start = split(values, self.forms)[-1]
        a, m, m_inverse, inverse = (x and x.on_host() for x in operators_of(self.forms, values))
        if not all(is_hermitian(x) for x in (a, m) if x is not None):
            raise UnsupportedError(
                "eigsh is given a matrix that is not symmetric, so its result has no derivative. For a boundary "
                "condition, clear the columns as well as the rows, or leave both out"
            )
        options = _repeatable(scipy.sparse.linalg.eigsh, self.options)
        options |= {"M": m, "Minv": m_inverse, "OPinv": inverse, "return_eigenvectors": self.has_vectors}
        options |= {"sigma": float(sigma) if options["sigma"] else None}
        v0 = np.array(start[0]) if start else probe(a.shape[0], a.dtype)
        found = _converged(scipy.sparse.linalg.eigsh, a, v0=v0, **options)
        w, *v = found if self.has_vectors else [found]
        if v and not start:
            v = [v[0] * _phases(v[0])]
        return [1 / w if self.options["mode"] == "buckling" else w, *v]

    @override
    def pencil(self, args: Sequence[Any]) -> tuple[_Pencil, Sequence[Any], Sequence[Any]]:
        *groups, (sigma, *_) = split(args, self.forms)
        a, m, _, inverse = operators_of(self.forms, args)
        if self.options["sigma"] and not inverse and all(x.form.is_stored for x in (a, m) if x):
            inverse = Operator(_ShiftedInverse(a.form, self.forms[1]), [*groups[0], *groups[1], sigma])
        if self.options["mode"] == "buckling":
            return _Pencil(m, a, inverse), groups[1], groups[0]
        return _Pencil(a, m, inverse), groups[0], groups[1]


@implements_with_operators(scipy.sparse.linalg.eigsh)
def _eigsh(original: Any, options: Options) -> Any:
    matrices = [options.pop(name) for name in ("A", "M", "Minv", "OPinv")]
    dtype, sigma, v0 = common_dtype(*matrices[:2]), options["sigma"], options.pop("v0")
    operators = [None if x is None else as_operator(x, dtype, "eigsh", is_hermitian=True) for x in matrices]
    n, has_vectors = matrices[0].shape[0], bool(options.pop("return_eigenvectors"))
    if any(x.form.shape != (n, n) for x in operators if x):
        raise ValueError(f"eigsh needs square matrices of one shape, but the first has shape {matrices[0].shape}")
    if options["mode"] == "buckling" and (sigma is None or not operators[1]):
        raise refuse(original, 'mode="buckling" but no M or sigma', "Leave the mode out")
    options = settled(original, _repeatable(original, options) | {"sigma": sigma is not None, "k": int(options["k"])})
    if not 0 < options["k"] < n - (dtype.kind == "c"):
        raise ValueError(f"eigsh cannot find k={options['k']} of {n} eigenvalues. For all, use scipy.linalg.eigh")
    arrays = [[*x.arrays] if x else [] for x in operators]
    others = [
        converted(0 if sigma is None else sigma, np.float64),
        *([] if v0 is None else [as_vector(v0, n, dtype, "v0")]),
    ]
    rule = _Eigsh([x and x.form for x in operators], options, has_vectors)
    w, *v = rule([*arrays[0], *arrays[1], *constants([*arrays[2], *arrays[3], *others])])
    w = 1 / w if options["mode"] == "buckling" else as_result(w)
    return (w, as_result(v[0])) if has_vectors else w


def _bordered(products: Sequence[Product], extras: Sequence[Array], x: Array) -> Array:
    """`[[0, a], [aᴴ, 0]]`, whose eigenpairs are the singular values with their two vectors stacked."""
    rows = len(extras[0])
    return np.concatenate([products[0](x[rows:]), conjugated(products[1](conjugated(x[:rows])))])


class _Svds(_Pairs):
    """The operands are the arrays of the `_bordered` operator, and any v0."""

    __name__ = "svds"

    @override
    def find(self, *values: Any) -> Sequence[Any]:
        form, (_, start) = self.forms[0].parts[0], split(values, self.forms)  # type: ignore[union-attr]
        options = _repeatable(scipy.sparse.linalg.svds, self.options) | {"v0": np.array(start[0]) if start else None}
        u, s, vh = _converged(scipy.sparse.linalg.svds, form.on_host(values[: form.count]), **options)
        stacked = np.concatenate([u, vh.conj().T]) / 2**0.5
        return [s, stacked if start else stacked * _phases(stacked)][: 1 + self.has_vectors]

    @override
    def pencil(self, args: Sequence[Any]) -> tuple[_Pencil, Sequence[Any], Sequence[Any]]:
        (a,) = operators_of(self.forms, args)
        return _Pencil(a, None, None), a.arrays, []


@implements_with_operators(scipy.sparse.linalg.svds)
def _svds(original: Any, options: Options) -> Any:
    matrix, v0, wanted = options.pop("A"), options.pop("v0"), options.pop("return_singular_vectors")
    if wanted not in (True, False, "u", "vh"):
        raise ValueError("`return_singular_vectors` must be True, False, 'u' or 'vh'")
    a = as_operator(matrix, dtype := common_dtype(matrix), "svds")
    rows, columns = a.form.shape
    if not 0 < int(options["k"]) < min(rows, columns) + (options["solver"] == "propack"):
        raise ValueError("`k` must be an integer satisfying `0 < k < min(A.shape)`.")
    bordered = composed(_bordered, [a, a.transposed()], [np.zeros(rows, bool)], (rows + columns,) * 2)
    start = [] if v0 is None else constants([as_vector(v0, len(v0), dtype, "v0")])
    options = settled(original, _repeatable(original, options) | {"k": int(options["k"])})
    s, *stacked = _Svds([bordered.form], options, bool(wanted))([*bordered.arrays, *start])
    if not wanted:
        return as_result(s)
    u, vh = 2**0.5 * stacked[0][:rows], 2**0.5 * adjoint(stacked[0][rows:])
    return None if wanted == "vh" else u, as_result(s), None if wanted == "u" else vh
