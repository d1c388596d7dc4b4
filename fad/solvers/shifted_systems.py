"""The linear systems of an implicit step: `(μ - h J) x = b`, for a real and a complex `μ` and a field's Jacobian `J`.

A small system is inverted in the program. A large one is factorised on the host, as a sparse matrix if it is one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.array.indexing import taken
from fad.core.arrays import Array
from fad.core.ir import Program, Type
from fad.core.primitive import Flags, Primitive, decomposes
from fad.primitives.elementwise import as_dtype
from fad.primitives.linalg.solves import inverse_or_nan
from fad.primitives.movement import with_batch_axis
from fad.primitives.rules import zeros
from fad.solvers.bands import solve_band
from fad.solvers.host import Latest
from fad.solvers.solving import at, has_scipy, jacobian_of, program_of

_TINY, _SMALL = 12, 32  # real unknowns, up to which a system is inverted at every step, and whatever its pattern
_MOST_INVERTED = 100  # real unknowns of a system that is not a narrow band
_NATIVE_WIDTH = 5  # the half-width of the widest band that is solved without the host


def as_pairs(x: Array) -> Array:
    """Complex numbers as real and imaginary parts, side by side on the last axis."""
    return np.stack([x.real, x.imag], -1).reshape(*x.shape[:-1], -1)


def from_pairs(x: Array) -> Array:
    return x[..., ::2] + 1j * x[..., 1::2]


def in_real_pairs(field: Program) -> Program:
    """A field with its state in pairs, if that is complex."""
    *consts, state, time = field.input_types
    if state.dtype.kind != "c":
        return field
    pairs = Type((2 * state.size,), np.finfo(state.dtype).dtype)
    return program_of(lambda *a: [as_pairs(at(field, *a[:-2], from_pairs(a[-2]), a[-1]))], [*consts, pairs, time])


def _finite(x: Array) -> Array:
    """The matrices only speed an iteration up, so an infinite slope, as of `sqrt` at 0, may count as 0."""
    return np.where(np.isfinite(x), x, 0)


class ShiftedSystems:
    """The systems for a `field(*consts, y, t)`. A complex state counts as two real ones, as `J` may not be complex."""

    def __init__(self, field: Program, real: float, complex_: complex) -> None:
        self.state, field = field.input_types[-2], in_real_pairs(field)
        self.field, self.shifts, self.n = field, (real, complex_), field.output_types[0].size
        self.is_costly = self.n > _TINY
        """Whether a factorisation costs so much more than a solve that it should serve for several steps."""

    def prepared(self, consts: Sequence[Array], y: Array, t: Array, h: Array) -> Any:
        """The arrays that `solve` needs. The constants and `y` may be followed by those of tangents."""
        y = y[: self.state.size]
        args = [*consts[: len(self.field.inputs) - 2], as_pairs(y) if y.dtype.kind == "c" else y, t]
        return self._prepared(args, as_dtype(h, args[-2].dtype))

    def solve(self, matrices: Any, b: Array, *, transposed: bool) -> Array:
        """The first row of `b` is for the real shift. Any others are the real and imaginary parts for the complex."""
        if not self.n:
            return b
        if b.dtype.kind != "c":
            return self._solve(matrices, b.reshape(len(b), -1, self.n), transposed).reshape(b.shape)
        pairs = as_pairs(np.conj(b) if transposed else b)  # a cotangent is the conjugate of a gradient
        x = from_pairs(self.solve(matrices, pairs, transposed=transposed))
        return np.conj(x) if transposed else x

    def empty(self) -> Any:
        """A placeholder for the result of `prepared`, if the systems are costly."""
        return tuple(zeros(Type((n, n), self.field.output_types[0].dtype)) for n in (self.n, 2 * self.n))

    def _prepared(self, args: Sequence[Array], h: Array) -> Any:
        scaled = h * _finite(jacobian_of(self.field, args, len(args) - 2))
        (real, complex_), eye = self.shifts, np.eye(self.n, dtype=scaled.dtype)
        diagonal, off = complex_.real * eye - scaled, complex_.imag * eye
        return inverse_or_nan(real * eye - scaled), inverse_or_nan(np.block([[diagonal, -off], [off, diagonal]]))

    def _solve(self, matrices: Any, b: Array, transposed: bool) -> Array:
        """`b` has axes for the parts, for the state and its tangents, and for the unknowns."""
        real, complex_ = (x if transposed else x.T for x in matrices)
        if len(b) == 1:
            return b @ real
        both = np.concatenate([b[1], b[2]], 1) @ complex_
        return np.stack([b[0] @ real, both[:, : self.n], both[:, self.n :]])


class _Factors:
    """The factorisations for the latest entries that were given, so that the solves of a step share them."""

    def __init__(self, layout: Any, shifts: tuple[float, complex]) -> None:
        self.layout, self.shifts = layout, shifts
        self._latest = Latest()

    def of(self, entries: np.ndarray) -> list[Any]:
        """The two solvers for each member of a batch."""
        members = entries.reshape(math.prod(entries.shape[:-1]), entries.shape[-1])
        return self._latest.of(
            [entries], lambda: [[self.layout.factorised(x, s) for s in self.shifts] for x in members]
        )


def _shifted_solve_on_host(entries: np.ndarray, b: np.ndarray, *, factors: _Factors, transposed: bool) -> np.ndarray:
    out, shape = np.empty(b.shape, b.dtype), (-1, *b.shape[-3:])
    for (real, complex_), rhs, x in zip(factors.of(entries), b.reshape(shape), out.reshape(shape), strict=True):
        x[0] = real(rhs[0].T.astype(float, copy=False), transposed).T
        if len(rhs) > 1:
            both = complex_((rhs[1] + np.complex128(1j) * rhs[2]).T, transposed).T
            x[1], x[2] = both.real, both.imag
    return out


def _batch(size: int, mapped: Flags, *args: Array, **params: Any) -> Array:
    return _shifted_solve(*[with_batch_axis(x, size, m) for x, m in zip(args, mapped, strict=True)], **params)


_shifted_solve = Primitive("shifted_solve", _shifted_solve_on_host, lambda entries, b, **params: b, _batch)


@decomposes(_shifted_solve)
def _in_a_band(entries: Array, b: Array, *, factors: _Factors, transposed: bool) -> Any:
    """Factorising a narrow band again for each solve costs far less than a call to the host."""
    layout, (parts, copies, n) = factors.layout, b.shape[-3:]
    if (width := layout.width) > _NATIVE_WIDTH:
        return NotImplemented
    rows, columns = (layout.ranks[x] for x in (layout.rows, layout.columns)[:: -1 if transposed else 1])
    places = np.full((n, 2 * width + 1), len(rows))
    places[rows, width + columns - rows] = np.arange(len(rows))
    members, count = math.prod(b.shape[:-3]), 1 + (parts > 1)
    band = taken(np.pad(entries.reshape(members, len(rows)).T, [(0, 1), (0, 0)]), places, 0)[:, :, None]
    shifts = np.array(factors.shifts[:count])[:, None] * (np.arange(2 * width + 1) == width)[:, None, None]
    real, imaginary = shifts.real.astype(b.dtype), (-1 if transposed else 1) * shifts.imag.astype(b.dtype)
    sides = _reordered(b.reshape(members, parts, copies, n).T, layout.order)
    x, y = solve_band(
        (band + real, np.broadcast_to(imaginary, (n, *imaginary.shape[:-1], members))),
        (sides[:, :, :2], np.pad(sides[:, :, 2:], [(0, 0), (0, 0), (1, 0), (0, 0)])),
    )
    return _reordered(np.concatenate([x, y[:, :, 1:]], 2), layout.ranks).T.reshape(b.shape)


def _reordered(x: Array, order: np.ndarray) -> Array:
    return x if np.all(np.diff(order) > 0) else taken(x, order, 0)


class _Sparse(ShiftedSystems):
    """The program computes the entries of `-h J`, and `shifted_solve` solves with them."""

    def __init__(self, field: Program, real: float, complex_: complex) -> None:
        from fad.solvers.factorisation import Layout
        from fad.solvers.sparsity import Sparsity

        super().__init__(field, real, complex_)
        sparsity = Sparsity(self.field, -2)
        layout = Layout(sparsity.pattern({})[0])
        self._entries, self._factors = sparsity.entries(layout.pattern), _Factors(layout, self.shifts)
        self.is_costly = layout.width > _NATIVE_WIDTH

    def empty(self) -> Any:
        return zeros(self._entries.output_types[0])

    def _prepared(self, args: Sequence[Array], h: Array) -> Any:
        return -h * _finite(at(self._entries, *args))

    def _solve(self, matrices: Any, b: Array, transposed: bool) -> Array:
        return _shifted_solve(matrices, b, factors=self._factors, transposed=transposed)


def shifted_systems(field: Program, real: float, complex_: complex) -> ShiftedSystems:
    inverted = ShiftedSystems(field, real, complex_)
    if inverted.n <= _SMALL or not has_scipy():
        return inverted
    factorised = _Sparse(field, real, complex_)
    return inverted if factorised.is_costly and inverted.n <= _MOST_INVERTED else factorised
