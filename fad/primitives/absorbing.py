"""Sums of products in which a zero absorbs a factor that is not finite, as it does in an elementwise chain rule.

The rules of `matmul`, `convolve` and `sparse_matmul` set the parameter `absorbing`, which flags each of the two factors
that is a tangent or a cotangent. A zero in a flagged factor marks a value that nobody uses, and absorbs a NaN in the
other. Any zero absorbs an infinity. A zero in the data does not absorb a NaN, which may say that there is no
derivative, as for the eigenvectors of a repeated eigenvalue.

The result differs from the plain product only where that is NaN, so a back end may try the plain product first.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fad.core.primitive import Flags, Params
from fad.primitives.scaling import may_hold_nan

Product = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""A function that is linear in each of two arrays."""


def flagged(params: Params, position: int) -> Flags:
    """The `absorbing` of a product with these parameters, once a derivative has replaced the factor at `position`."""
    left, right = params.get("absorbing", (False, False))
    return (left, True) if position else (True, right)


def absorbing_product(product: Product, a: np.ndarray, b: np.ndarray, absorbing: Flags) -> np.ndarray:
    """`product(a, b)`, without the terms that a zero absorbs."""
    return corrected(product(a, b), product, a, b, absorbing)


def corrected(result: np.ndarray, product: Product, a: np.ndarray, b: np.ndarray, absorbing: Flags) -> np.ndarray:
    """`absorbing_product`, given the `result` of the plain product."""
    if not (may_hold_nan(result) if result.ndim else result != result):
        return result
    return without_absorbed_terms(result, product, a, b, absorbing)


def without_absorbed_terms(result: Any, product: Product, a: np.ndarray, b: np.ndarray, absorbing: Flags) -> np.ndarray:
    """The slow path of `corrected`, which counts the terms that are not finite. It can be traced."""
    total = product(*[np.where(np.isfinite(x), x, 0) for x in (a, b)])

    def count(left: np.ndarray, right: np.ndarray) -> np.ndarray | int:
        is_zero = type(left) is np.ndarray and not (left.any() and right.any())
        return 0 if is_zero else product(left.astype(float), right.astype(float))

    nans = count(np.isnan(a), (b != 0) | (not absorbing[1])) + count((a != 0) | (not absorbing[0]), np.isnan(b))
    infinities = count(np.isinf(a), b != 0) + count(a != 0, np.isinf(b))
    if result.dtype.kind == "c":
        return np.where(nans + infinities > 0, result, total)[()]
    left, right = np.sign(np.nan_to_num(a)), np.sign(np.nan_to_num(b))
    balance = count(left * np.isinf(a), right) + count(left, right * np.isinf(b))
    total = np.where(infinities > 0, np.copysign(np.inf, balance).astype(total.dtype), total)
    return np.where((nans > 0) | (np.abs(balance) < infinities), np.nan, total)[()]
