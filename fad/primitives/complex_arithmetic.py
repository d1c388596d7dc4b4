"""Complex arithmetic, comparisons, sums and products, decomposed into operations on the real and imaginary parts.

A target needs only `complex`, `imag`, `cast` and `where`. The formulas are those that NumPy uses, so infinities, NaNs
and signed zeros come out alike. For example, a real factor is still multiplied as a complex one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.primitive import Primitive, Rule, decomposes
from fad.primitives.arithmetic import from_parts, imaginary_part
from fad.primitives.convolution import convolve
from fad.primitives.elementwise import UFUNCS, as_dtype, conjugate, scale
from fad.primitives.formulas import decomposes_for
from fad.primitives.gather import scatter_add
from fad.primitives.movement import Shape, sum_
from fad.primitives.products import matmul
from fad.primitives.reductions import merged_last, prod
from fad.primitives.windows import add_slice

Parts = tuple[Array, Array]
COMPLEX = "FD"


def parts(z: Array) -> Parts:
    return as_dtype(z, np.finfo(z.dtype).dtype), imaginary_part(z)


def joined(real: Any, imaginary: Any) -> Array:
    """The complex number with these parts, of which one may be a Python number."""
    dtype = (imaginary if type(real) in (int, float) else real).dtype
    return from_parts(*[dtype.type(x) if type(x) in (int, float) else x for x in (real, imaginary)])


def on_parts(*operations: np.ufunc | Primitive) -> Callable[[Rule], Rule]:
    """Decomposes these at complex operands by a rule that takes their parts, and returns parts or one array."""

    def register(rule: Rule) -> Rule:
        @decomposes_for(COMPLEX, *[UFUNCS[x] if isinstance(x, np.ufunc) else x for x in operations])
        def decomposition(*args: Array) -> Array:
            result = rule(*[part for z in args for part in parts(z)])
            return joined(*result) if type(result) is tuple else result

        return rule

    return register


on_parts(np.add)(lambda a, b, c, d: (a + c, b + d))
on_parts(np.subtract)(lambda a, b, c, d: (a - c, b - d))
on_parts(np.negative)(lambda a, b: (-a, -b))
on_parts(conjugate)(lambda a, b: (a, -b))
on_parts(np.rint)(lambda a, b: (np.rint(a), np.rint(b)))
on_parts(np.absolute)(np.hypot)
on_parts(np.multiply)(lambda a, b, c, d: (a * c - b * d, a * d + b * c))
decomposes_for(COMPLEX, UFUNCS[np.square])(lambda z: z * z)
decomposes_for(COMPLEX, scale)(lambda z, w: np.where((z == 0) | (w == 0), 0, z * w))


def _smith(c: Array, d: Array) -> tuple[Any, Array, Array]:
    """Whether `c` is the larger part, the smaller over the larger, and `(c² + d²) / larger`, with no overflow."""
    is_wide = np.abs(c) >= np.abs(d)
    larger, smaller = np.where(is_wide, c, d), np.where(is_wide, d, c)
    ratio = smaller / larger
    return is_wide, ratio, larger + smaller * ratio


@on_parts(np.divide)
def _divide(a: Array, b: Array, c: Array, d: Array) -> Parts:
    is_wide, ratio, size = _smith(c, d)
    first, second = np.where(is_wide, a, b), np.where(is_wide, b, a)
    cross, factor, by_zero = first * ratio, 1 / size, (c == 0) & (d == 0)
    real, imaginary = first + second * ratio, np.where(is_wide, second - cross, cross - second)
    factor = np.where(by_zero, np.inf, factor)
    return np.where(by_zero, a, real) * factor, np.where(by_zero, b, imaginary) * factor


@on_parts(np.reciprocal)
def _reciprocal(c: Array, d: Array) -> Parts:
    is_wide, ratio, size = _smith(c, d)
    real = np.where(is_wide, 1, ratio) / size
    if np.lib.NumpyVersion(np.__version__) >= "2.6.0":  # before, both parts of the reciprocal of zero were NaN
        real = np.where((c == 0) & (d == 0), np.inf, real)
    return real, -np.where(is_wide, ratio, 1) / size


# Tests and comparisons. The order is lexicographic, and nothing with a NaN in it is ordered.

on_parts(np.isnan)(lambda a, b: np.isnan(a) | np.isnan(b))
on_parts(np.isinf)(lambda a, b: np.isinf(a) | np.isinf(b))
on_parts(np.isfinite)(lambda a, b: np.isfinite(a) & np.isfinite(b))
on_parts(np.equal)(lambda a, b, c, d: (a == c) & (b == d))
on_parts(np.not_equal)(lambda a, b, c, d: (a != c) | (b != d))


def _ordered(strict: np.ufunc, on_a_tie: np.ufunc, a: Array, b: Array, c: Array, d: Array) -> Array:
    return (strict(a, c) & (b == b) & (d == d)) | ((a == c) & on_a_tie(b, d))


for _strict, _weak in ((np.less, np.less_equal), (np.greater, np.greater_equal)):
    for _comparison in (_strict, _weak):
        on_parts(_comparison)(functools.partial(_ordered, _strict, _comparison))

decomposes_for(COMPLEX, UFUNCS[np.maximum])(lambda z, w: np.where(np.isnan(z) | (z >= w), z, w))
decomposes_for(COMPLEX, UFUNCS[np.minimum])(lambda z, w: np.where(np.isnan(z) | (z <= w), z, w))
decomposes_for(COMPLEX, UFUNCS[np.fmax])(lambda z, w: np.where(np.isnan(w) | (z >= w), z, w))
decomposes_for(COMPLEX, UFUNCS[np.fmin])(lambda z, w: np.where(np.isnan(w) | (z <= w), z, w))


# Sums and products of arrays, for a target whose kernels do not accumulate complex numbers.


def _linear(primitive: Primitive, count: int, *args: Array, **params: Any) -> Any:
    """Apply the primitive to each part of its first `count` operands. The others are indices."""
    if args[0].dtype.char not in COMPLEX:
        return NotImplemented
    return from_parts(*[primitive(*part, *args[count:], **params) for part in zip(*map(parts, args[:count]))])


def _bilinear(primitive: Primitive, z: Array, w: Array, **params: Any) -> Any:
    product, (a, b), (c, d) = functools.partial(primitive, **params), parts(z), parts(w)
    return from_parts(product(a, c) - product(b, d), product(a, d) + product(b, c))


for _primitive, _count in ((sum_, 1), (add_slice, 2), (scatter_add, 2)):
    decomposes(_primitive)(functools.partial(_linear, _primitive, _count))
for _product in (matmul, convolve):
    decomposes_for(COMPLEX, _product)(functools.partial(_bilinear, _product))


@decomposes_for(COMPLEX, prod)
def _product_by_halves(z: Array, axes: Shape) -> Any:
    rows = merged_last(z, axes)
    while (n := rows.shape[-1]) > 1:
        pairs = rows[..., : n // 2] * rows[..., n - n // 2 :]
        rows = np.concatenate([pairs, rows[..., n // 2 : n - n // 2]], -1)
    return rows[..., 0] if n else NotImplemented
