"""Factorisations and solves of small matrices, written out element by element in a loop over the stack.

The code has no branches, so the loop vectorises. Results are stored with the stack's axes last, which lets the kernels
that read them load whole vectors. See `fad.primitives.linalg.compiled` for what each computes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fad.backends.loops.affine import Shape, contiguous, counter, substitute
from fad.backends.loops.bodies import live, merge_loops
from fad.backends.loops.graph import Graph
from fad.backends.loops.nodes import BOOL, INT, Node, broadcast_point
from fad.backends.loops.plan import Buffer, Kernel, Nest, Op
from fad.core.ir import Type
from fad.primitives.linalg.compiled import SMALL, pivot_margin


class _Scalar:
    """The value of an op. Python's operators append further ops to the same body."""

    def __init__(self, ops: dict[Op, int], op: Op) -> None:
        self.ops, self.dtype, self.number = ops, op.dtype, ops.setdefault(op, len(ops))

    def constant(self, x: _Scalar | float, dtype: np.dtype[Any] | None = None) -> _Scalar:
        """`x` as a value in the same body, and by default of the same dtype."""
        dtype = self.dtype if dtype is None else dtype
        return x if isinstance(x, _Scalar) else _Scalar(self.ops, Op("constant", dtype, detail=dtype.type(x).tobytes()))

    def apply(self, name: str, *others: _Scalar | float, dtype: np.dtype[Any] | None = None) -> _Scalar:
        args = (self.number, *[self.constant(x).number for x in others])
        return _Scalar(self.ops, Op(name, self.dtype if dtype is None else dtype, args))

    def __add__(self, other: _Scalar | float) -> _Scalar:
        return self.apply("add", other)

    def __sub__(self, other: _Scalar | float) -> _Scalar:
        return self.apply("subtract", other)

    def __mul__(self, other: _Scalar | float) -> _Scalar:
        return self.apply("multiply", other)

    def __truediv__(self, other: _Scalar | float) -> _Scalar:
        if self.dtype.kind == "c":  # a complex division is long, and this shares most of it among a pivot's column
            return self * self.constant(other).apply("reciprocal")
        return self.apply("divide", other)

    def __neg__(self) -> _Scalar:
        return self.apply("negative")

    def __abs__(self) -> _Scalar:
        """For a complex number, the sum of its parts' magnitudes, by which LAPACK chooses a pivot."""
        if self.dtype.kind != "c":
            return self.apply("absolute")
        real, imaginary = (self.apply(name, dtype=np.finfo(self.dtype).dtype) for name in ("cast", "imag"))
        return abs(real) + abs(imaginary)

    def __and__(self, other: _Scalar) -> _Scalar:
        return self.apply("logical_and", other)

    def __gt__(self, other: _Scalar | float) -> _Scalar:
        return self.apply("greater", other, dtype=BOOL)

    def equals(self, other: float) -> _Scalar:
        return self.apply("equal", other, dtype=BOOL)

    def select(self, a: _Scalar, b: _Scalar | float) -> _Scalar:
        """`a` if this boolean is true, and otherwise `b`."""
        return self.apply("where", a, a.constant(b), dtype=a.dtype)


Vector = list[_Scalar]
Matrix = list[Vector]


def _lu_factors(a: Matrix) -> list[Any]:
    """Gaussian elimination. As in LAPACK, the pivot is the first entry of largest magnitude."""
    n, sign = len(a), a[0][0].constant(1)
    rows = [[*row, sign.constant(i, INT)] for i, row in enumerate(a)]
    sound = sign.constant(True, BOOL)
    for k in range(n):
        largest, chosen = abs(rows[k][k]), sign.constant(k, INT)
        for i in range(k + 1, n):
            is_larger = abs(rows[i][k]) > largest
            largest, chosen = is_larger.select(abs(rows[i][k]), largest), is_larger.select(chosen.constant(i), chosen)
        top = rows[k]
        for i in range(k + 1, n):
            is_pivot = chosen.equals(i)
            rows[k] = [is_pivot.select(x, y) for x, y in zip(rows[i], rows[k])]
            rows[i] = [is_pivot.select(x, y) for x, y in zip(top, rows[i])]
        sign = chosen.equals(k).select(sign, -sign)
        sound &= largest > sum((abs(row[k]) for row in rows[:k]), largest) * pivot_margin(largest.dtype)
        for row in rows[k + 1 :]:
            row[k] /= rows[k][k]
            row[k + 1 : n] = [x - row[k] * y for x, y in zip(row[k + 1 : n], rows[k][k + 1 : n])]
    rows[-1][n - 1] = sound.select(rows[-1][n - 1], np.nan)
    return [[row[:n] for row in rows], [row[n] for row in rows], sign]


def _substituted(a: Matrix, b: Vector, lower: bool, unit: bool = False) -> Vector:
    x, order = list(b), range(len(b))[:: 1 if lower else -1]
    for done, i in enumerate(order):
        for j in order[:done]:
            x[i] -= a[i][j] * x[j]
        x[i] = x[i] if unit else x[i] / a[i][i]
    return x


def _picked(conditions: Vector, values: Vector) -> _Scalar:
    """The value whose condition holds."""
    picked = values[0]
    for condition, x in zip(conditions[1:], values[1:]):
        picked = condition.select(x, picked)
    return picked


def _lu_solve(lu: Matrix, order: Vector, b: Vector, transposed: bool) -> list[Vector]:
    permutation = [[row.equals(j) for j in range(len(b))] for row in order]
    if not transposed:
        return [_substituted(lu, _substituted(lu, [_picked(row, b) for row in permutation], True, True), False)]
    x = _substituted(_transposed(lu), _substituted(_transposed(lu), b, True), False, True)
    return [[_picked(column, x) for column in _transposed(permutation)]]


def _transposed(a: Matrix) -> Matrix:
    return list(map(list, zip(*a)))


def _cholesky_factor(a: Matrix) -> list[Matrix]:
    factor: Matrix = []
    for i, row in enumerate(a):
        x, pivot = _substituted(factor, row[:i], True), row[i]
        for entry in x:
            pivot -= entry * entry
        root = (pivot > abs(row[i]) * pivot_margin(pivot.dtype)).select(pivot, np.nan).apply("sqrt")
        factor.append([*x, root, *[root.constant(0)] * (len(a) - 1 - i)])
    return [factor]


def _over_stack(
    graph: Graph,
    compute: Callable[..., Sequence[Any]],
    stack: Shape,
    operands: Sequence[tuple[Node, int]],
    types: Sequence[Type],
) -> list[Node]:
    """A kernel that applies `compute` at each index of `stack`. Each operand comes with the number of its own axes."""
    layouts = [graph.layout(x) for x, _ in operands]
    loops = [axis for axis, n in enumerate(stack) if n > 1]
    counters = tuple(counter(loops.index(axis)) if axis in loops else 0 for axis in range(len(stack)))
    stored = [Type((*type.shape[len(stack) :], *stack), type.dtype) for type in types]

    def make(inputs: list[Buffer], results: list[Buffer]) -> Kernel:
        ops: dict[Op, int] = {}
        args = []
        for (x, ndim), (_, offset), buffer in zip(operands, layouts, inputs):
            outer, own = broadcast_point(counters, x.shape[:-ndim]), x.shape[-ndim:]
            places = (substitute(offset, (*outer, *point)) for point in np.ndindex(own))
            loads = [_Scalar(ops, Op("load", x.dtype, (), buffer, place)) for place in places]
            args.append(np.array(loads, object).reshape(own).tolist())
        stores = [
            Op("store", type.dtype, (x.number,), buffer, substitute(contiguous(type.shape), (*point, *counters)))
            for values, type, buffer in zip(compute(*args), stored, results)
            for point, x in np.ndenumerate(np.array(values, object))
        ]
        nest = Nest(tuple(stack[axis] for axis in loops), live([*ops, *stores]))
        return Kernel([merge_loops(nest, ordered=False) if loops else nest])

    results = graph.call(make, [base for base, _ in layouts], stored)
    return [_rotated(graph, x, len(x.shape) - len(stack)) for x in results]


def _rotated(graph: Graph, x: Node, count: int) -> Node:
    """`x` with its first `count` axes last."""
    return graph.transpose(x, [*range(count, len(x.shape)), *range(count)])


def _each_column(graph: Graph, compute: Callable[..., Any], operands: list[Node], type: Type) -> list[Node]:
    """Solve for the last operand's columns, as one more axis of the stack. The others are a matrix and a vector."""
    *stack, n, k = type.shape

    def with_columns_first(x: Node, ndim: int) -> Node:
        x = graph.broadcast(x, (*stack, *x.shape[-ndim:]))
        return _rotated(graph, x, len(stack) + 1)

    b = (with_columns_first(operands[-1], 2), 1)
    (x,) = _over_stack(
        graph, compute, (k, *stack), [*zip(operands[:-1], (2, 1)), b], [Type((k, *stack, n), type.dtype)]
    )
    return [_rotated(graph, x, 1)]


def lower_small(
    graph: Graph, name: str, operands: list[Node], types: list[Type], params: Mapping[str, Any]
) -> list[Node] | None:
    """The results of the primitive `name`, if it is one of those here and its matrices are small."""
    if name not in ("lu_factors", "cholesky_factor", "lu_solve", "substitute") or operands[0].shape[-1] > SMALL:
        return None
    if name == "lu_solve":
        return _each_column(graph, partial(_lu_solve, **params), operands, types[0])
    if name == "substitute":
        return _each_column(graph, lambda a, b: [_substituted(a, b, **params)], operands, types[0])
    compute = _lu_factors if name == "lu_factors" else _cholesky_factor
    return _over_stack(graph, compute, operands[0].shape[:-2], [(operands[0], 2)], types)
