"""Native code that a plan calls by address: fad's own product routines, and LAPACK."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fad.backends.llvm.library.products import product
from fad.backends.llvm.machine import host
from fad.backends.loops.graph import SHORT, Graph
from fad.backends.loops.lowering import INLINE_PRODUCT
from fad.backends.loops.nodes import Node
from fad.backends.retrying import NaNSeen
from fad.core.ir import Equation
from fad.primitives.products import is_long_product

# Below these, a kernel that is compiled for the product's own shape is quicker.
_LEAST_ROWS = 12  # to share the cost of packing the right operand
_LEAST_MATRIX, _LEAST_STACK = 16**3, 30_000  # multiplications


def is_routine_product(equation: Equation) -> bool:
    """Whether an equation is a matrix product for `products.py`."""
    if equation.primitive.name != "matmul":
        return False
    a, b = (x.type for x in equation.inputs)
    if a.dtype.char not in "fd" or b.dtype != a.dtype or min(a.ndim, b.ndim) < 2 or is_long_product(a):
        return False
    sizes = (*a.shape[-2:], b.shape[-1])
    total = equation.outputs[0].type.size * sizes[1]
    if math.prod(sizes) > INLINE_PRODUCT and host().register_bytes < 32:
        return False  # BLAS may have matrix units or scalable vectors to use here
    least = _LEAST_MATRIX if sizes[0] >= _LEAST_ROWS else INLINE_PRODUCT
    return min(sizes) > SHORT and math.prod(sizes) >= least and total >= _LEAST_STACK


def lower_to_calls(
    graph: Graph, equation: Equation, operands: list[Node], speculates: bool = False
) -> Sequence[Node] | None:
    """The results of an equation that a routine computes.

    A program that `speculates` takes plain products for absorbing ones, and raises `NaNSeen` if one is not finite.
    """
    absorbing = "absorbing" in equation.params
    if is_routine_product(equation) and (speculates or not absorbing):
        error = (lambda _: NaNSeen()) if absorbing else None
        return [product(graph, *operands, equation.outputs[0].type.shape, error)]
    return None
