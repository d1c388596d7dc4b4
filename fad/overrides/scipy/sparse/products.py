"""A sparse matrix times an array, along one axis of the array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from typing_extensions import override

from fad.array.indexing import taken
from fad.array.operands import converted, promoted_arrays
from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Flags, Params
from fad.primitives.absorbing import absorbing_product
from fad.primitives.gather import scatter_add
from fad.primitives.movement import moved
from fad.primitives.rules import Linear
from fad.primitives.summation import LONGEST_PRODUCT, is_too_long, widened

SciPySparse = Any
"""One of SciPy's sparse arrays or matrices. They have no public base class that declares their methods."""


def columns_of(x: Array) -> Array:
    """`x` with all axes after the first flattened into one, since SciPy takes only a vector or a matrix."""
    return x if x.ndim == 1 else x.reshape(len(x), math.prod(x.shape[1:]))


def _product(
    x: np.ndarray, *csr: Any, shape: tuple[int, int], transposed: bool, absorbing: Flags | None = None
) -> np.ndarray:
    def product(x: np.ndarray, entries: np.ndarray) -> np.ndarray:
        parts = entries, *csr[1:]
        matrix = scipy.sparse.csc_array(parts, shape[::-1]) if transposed else scipy.sparse.csr_array(parts, shape)
        return (matrix @ columns_of(x)).reshape(shape[transposed], *x.shape[1:])

    if not absorbing:
        return product(x, csr[0])
    if is_too_long(len(x), x.dtype, LONGEST_PRODUCT):
        return absorbing_product(product, widened(x), widened(csr[0]), absorbing).astype(x.dtype)
    return absorbing_product(product, x, csr[0], absorbing)


def _transpose(
    g: Array, needs_grad: Flags, x: Type, *csr: Array, shape: tuple[int, int], transposed: bool, **_: Flags
) -> Sequence[Array | None]:
    return _sparse_matmul(g, *csr, shape=shape, transposed=not transposed, absorbing=(True, False)), None, None, None


class _SparseMatmul(Linear):
    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Array | None:
        return super().jvp(tangents, out, args, {**params, "absorbing": (True, False)})


# The matrix is passed as the three arrays of its CSR form, so a program stores it like any other constant.
_sparse_matmul: Linear = _SparseMatmul(
    "sparse_matmul",
    _product,
    lambda x, *csr, shape, transposed, **_: Type((shape[transposed], *x.shape[1:]), x.dtype),
    lambda size, mapped, x, *csr, **params: moved(_sparse_matmul(moved(x, 0, 1), *csr, **params), 1, 0),
    _transpose,
    linear=slice(1),
)


def constant_product(matrix: SciPySparse, x: Array) -> Array:
    """`matrix @ x` along the first axis of `x`, for one of SciPy's matrices."""
    transposed = matrix.format == "csc"  # its transpose is CSR, and needs no conversion
    matrix = matrix.T if transposed else matrix.tocsr()
    dtype = np.result_type(matrix.dtype, x.dtype, *[np.float32] * (x.dtype == np.float16))
    csr = matrix.data.astype(dtype, copy=False), matrix.indices, matrix.indptr
    return _sparse_matmul(converted(x, dtype), *csr, shape=tuple(map(int, matrix.shape)), transposed=transposed)


def traced_product(entries: Array, rows: Array, columns: Array, n: int, x: Array) -> Array:
    """`matrix @ x` along the first axis of `x`, for a matrix of `n` rows in COO form whose entries may be traced."""
    entries, x = promoted_arrays(entries, x)
    terms = entries.reshape(-1, *[1] * (x.ndim - 1)) * taken(x, columns, 0)
    return scatter_add(np.zeros((n, *x.shape[1:]), x.dtype), terms, rows, axes=(0,))
