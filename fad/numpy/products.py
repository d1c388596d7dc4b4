"""Products of vectors and matrices, all by way of `matmul`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fad.core.tracing import Array
from fad.core.twins import twin
from fad.numpy.operands import promoted_arrays
from fad.primitives import products
from fad.primitives.movement import moved, reshaped


@twin(np.matmul)
def matmul(a: Array, b: Array) -> Array:
    return products.matmul(a, b)


@twin(np.dot)
def dot(a: Any, b: Any, out: None = None) -> Array:
    a, b = promoted_arrays(a, b)
    if not a.shape or not b.shape:
        return a * b
    if b.ndim <= 2:
        return products.matmul(a, b)
    b = moved(b, b.ndim - 2, 0)  # every row of `a` meets every column of every matrix of `b`
    columns = reshaped(b, (b.shape[0], math.prod(b.shape[1:])))
    return reshaped(products.matmul(a, columns), a.shape[:-1] + b.shape[1:])
