"""Native code that a plan calls by address: fad's own products and Fourier transforms, and LAPACK."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fad.backends.llvm.library import elimination, factors, fourier, triangles
from fad.backends.llvm.library.draws import lower_draw
from fad.backends.llvm.library.products import product
from fad.backends.llvm.machine import host
from fad.backends.loops.affine import Shape, contiguous, counter, factor_of, substitute
from fad.backends.loops.graph import SHORT, Graph
from fad.backends.loops.lowering import INLINE_PRODUCT
from fad.backends.loops.nodes import BOOL, INT, Counter, Node
from fad.backends.retrying import NaNSeen
from fad.core.ir import Equation
from fad.primitives.products import is_long_product

# Below these, a kernel that is compiled for the product's own shape is quicker.
_LEAST_ROWS = 12  # to share the cost of packing the right operand
_LEAST_MATRIX, _LEAST_STACK = 16**3, 30_000  # multiplications
_LARGEST_OWN = 1000  # the side beyond which LAPACK's threads repay competing with the pool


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
    if equation.primitive.name in fourier.TRANSFORMS:
        spectrum = fourier.transform(graph, equation, *operands)
        return None if spectrum is None else [spectrum]
    absorbing = "absorbing" in equation.params
    if is_routine_product(equation) and (speculates or not absorbing):
        error = (lambda _: NaNSeen()) if absorbing else None
        return [product(graph, operands[0], operands[1], equation.outputs[0].type.shape, error)]
    match equation.primitive.name:
        case "draw":
            return lower_draw(graph, equation, operands)
        case "lu_factors" if operands[0].dtype == "float64":
            return (factors if _is_for_lapack(operands[0], "dgetrf") else elimination).lu_factors(graph, operands[0])
        case "eigenpairs" if factors.can_factor(operands[0], "dsyevd"):
            return factors.eigenpairs(graph, operands[0], equation.params["uplo"] == "L")
        case "cholesky_factor" if operands[0].dtype == "float64":
            return [_cholesky_factor(graph, operands[0])]
        case "substitute":
            return [triangles.substitution(graph, operands[0], operands[1], **equation.params)]
        case "lu_solve":
            return [_lu_solve(graph, operands, equation.outputs[0].type.shape, **equation.params)]
    return None


def _is_for_lapack(a: Node, name: str) -> bool:
    return a.shape[-1] > _LARGEST_OWN // (1 if host().register_bytes >= 32 else 4) and factors.can_factor(a, name)


def _cholesky_factor(graph: Graph, a: Node) -> Node:
    if _is_for_lapack(a, "dpotrf"):
        factor = factors.lower_cholesky(graph, a)
    else:
        factor = graph.swap(triangles.upper_cholesky(graph, a))
    rows, columns = (graph.add(Counter(a.shape[-2:], INT, axis=axis)) for axis in range(2))
    return graph.map("where", graph.map("less", rows, columns, dtype=BOOL), graph.zeros((), a.dtype), factor)


def _lu_solve(graph: Graph, operands: list[Node], shape: Shape, transposed: bool) -> Node:
    """The rows are permuted before the two substitutions or, for the transposed system, put back after them."""
    lu, order, b = operands
    b, order, axis = graph.broadcast(b, shape), graph.reshape(order, (*order.shape, 1)), len(shape) - 2
    if transposed:
        b = triangles.substitution(graph, graph.swap(lu), b, lower=True)
        b = triangles.substitution(graph, graph.swap(lu), b, lower=False, unit=True)
    base, offset = (b, contiguous(shape)) if transposed else graph.layout(b)
    position = graph.map("multiply", order, graph.constant(np.int64(factor_of(offset, axis))))
    offset = substitute(offset, [0 if other == axis else counter(other) for other in range(len(shape))])
    if transposed:
        return graph.update(graph.add(Node(shape, b.dtype)), b, offset, None, position)
    b = triangles.substitution(graph, lu, graph.read(base, shape, offset, position), lower=True, unit=True)
    return triangles.substitution(graph, lu, b, lower=False)
