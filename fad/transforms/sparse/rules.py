"""How dependence passes through each primitive of a linear program.

Recording the derivative has already turned every nonlinear primitive into these. A rule gets a `Fact` for each operand.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fad.core.ir import Equation, Type
from fad.primitives.elementwise import where
from fad.primitives.gather import gather, index_shape, scatter
from fad.primitives.movement import kept_shape
from fad.primitives.rules import Cell
from fad.primitives.windows import set_slice, slice_
from fad.transforms.sparse.sets import INDEPENDENT, ZERO, Ids, Sets


class Fact(NamedTuple):
    """An array's abstract value: its contents if they are `known` constants, and otherwise its elements' sets."""

    array: Any
    known: bool = False

    @property
    def ids(self) -> Ids:
        return (self.array != 0).astype(np.int64) if self.known else self.array

    @property
    def depends(self) -> bool:
        return not self.known and self.array.max(initial=0) > INDEPENDENT


def filled_with(ids: Ids, like: Type) -> Ids:
    """`ids` broadcast to the shape of `like`."""
    return ids if ids.shape == like.shape else np.broadcast_to(ids, like.shape)


Rule = Callable[..., Ids]
RULES: dict[str, Rule] = {}
"""`rule(sets, equation, *facts)`. Its result need only broadcast to the shape of the equation's."""

WRITES: dict[str, Rule] = {}
"""`rule(sets, equation, target, v, *indices)`. The target's sets are in a `Cell`, so that they can change in place."""


def _rule(*names: str, table: dict[str, Rule] = RULES) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        table.update(dict.fromkeys(names, rule))
        return rule

    return register


def dense(sets: Sets, facts: Sequence[Fact]) -> Ids:
    """For a primitive with no rule: each result depends on all that any operand does."""
    totals = [sets.reduced(x.array.ravel(), [0])[0] for x in facts if x.depends]
    return sets.union(INDEPENDENT, *totals)


def elementwise(sets: Sets, equation: Equation, *facts: Fact) -> Ids:
    return sets.union(INDEPENDENT, *[x.array for x in facts if not x.known])


@_rule("add", "subtract", "negative", "cast", "conjugate", "imag", "complex")
def _additive(sets: Sets, equation: Equation, *facts: Fact) -> Ids:
    return sets.union(*[x.ids for x in facts])


def _times(sets: Sets, a: Ids, b: Ids) -> Ids:
    return sets.union(a, b) * ((a != ZERO) & (b != ZERO))


@_rule("multiply", "scale")
def _product(sets: Sets, equation: Equation, a: Fact, b: Fact) -> Ids:
    return _times(sets, a.ids, b.ids)


@_rule("divide")
def _divide(sets: Sets, equation: Equation, a: Fact, b: Fact) -> Ids:
    return a.ids if b.known and (abs(b.array) > 0).all() else elementwise(sets, equation, a, b)


@_rule("where")
def _where(sets: Sets, equation: Equation, condition: Fact, a: Fact, b: Fact) -> Ids:
    return where.impl(condition.array, a.ids, b.ids) if condition.known else sets.union(a.ids, b.ids)


@_rule("reshape", "transpose", "broadcast", "roll", "concatenate", "slice", "embed")
def _movement(sets: Sets, equation: Equation, *facts: Fact) -> Ids:
    return equation.primitive.impl(*[x.ids for x in facts], **equation.params)


@_rule("sum", "max", "min", "prod")
def _reduction(sets: Sets, equation: Equation, x: Fact) -> Ids:
    return sets.reduced(x.ids, equation.params["axes"]).reshape(equation.outputs[0].type.shape)[()]


@_rule("fft", "ifft", "rfft", "irfft", "fftn", "ifftn", "rfftn", "irfftn")
def _along_axes(sets: Sets, equation: Equation, x: Fact) -> Ids:
    axes = equation.params.get("axes") or [equation.params["axis"]]
    return sets.reduced(x.ids, sorted(axis % x.array.ndim for axis in axes))


def _cumulative_union(sets: Sets, ids: Ids) -> Ids:
    """A prefix scan along the last axis. Unions of pairs give the odd places, then the even: 2n unions in all."""
    out = np.array(ids)
    if ids.shape[-1] > 1:
        out[..., 1::2] = _cumulative_union(sets, sets.union(ids[..., :-1:2], ids[..., 1::2]))
        out[..., 2::2] = sets.union(out[..., 1:-1:2], ids[..., 2::2])
    return out


@_rule("cumsum", "recurrence")
def _cumulative(sets: Sets, equation: Equation, *facts: Fact) -> Ids:
    *links, terms = facts
    order = slice(None, None, -1 if equation.params["reverse"] else 1)
    out = _cumulative_union(sets, terms.ids[..., order])[..., order]
    return sets.union(out, dense(sets, links)) if any(x.depends for x in links) else out


def _combined_rows(sets: Sets, targets: np.ndarray, sources: np.ndarray | slice, rows: Ids, count: int) -> Ids:
    """A matrix of `count` rows, in which row `targets[k]` includes `rows[sources[k]]` for every `k`."""
    width = rows.shape[1]
    owners = targets.astype(np.int64)[:, None] * width + np.arange(width)
    return sets.merged(owners.ravel(), rows[sources].ravel(), count * width).reshape(count, width)


def _left_product(sets: Sets, nonzero: np.ndarray, ids: Ids) -> Ids:
    """`nonzero @ ids`, for stacks of matrices."""
    if nonzero.all():
        return sets.reduced(ids, [ids.ndim - 2])
    stack = np.broadcast_shapes(nonzero.shape[:-2], ids.shape[:-2])
    count, (m, k), p = math.prod(stack), nonzero.shape[-2:], ids.shape[-1]
    matrix, i, j = np.broadcast_to(nonzero, (*stack, m, k)).reshape(count, m, k).nonzero()
    rows = np.broadcast_to(ids, (*stack, k, p)).reshape(count * k, p)
    return _combined_rows(sets, matrix * m + i, matrix * k + j, rows, count * m).reshape(*stack, m, p)


@_rule("matmul", "chain_matmul")
def _matmul(sets: Sets, equation: Equation, left: Fact, right: Fact) -> Ids:
    a, b = np.atleast_2d(left.ids), right.ids if right.array.ndim > 1 else right.ids[:, None]
    terms = [_left_product(sets, a != ZERO, b)] if right.depends else []
    if left.depends:
        terms.append(_left_product(sets, b.mT != ZERO, a.mT).mT)
    out = sets.union(*terms) if terms else (a.astype(np.float32) @ b.astype(np.float32) > 0).astype(np.int64)
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return np.broadcast_to(out, shape).reshape(equation.outputs[0].type.shape)[()]


@_rule("sparse_matmul")
def _sparse_matmul(sets: Sets, equation: Equation, x: Fact, data: Fact, indices: Fact, indptr: Fact) -> Ids:
    if not (indices.known and indptr.known):
        return dense(sets, [x])
    shape = equation.outputs[0].type.shape
    nonzero = np.flatnonzero(data.ids[: indptr.array[-1]])
    rows = np.repeat(np.arange(len(indptr.array) - 1), np.diff(indptr.array))
    targets, sources = (rows[nonzero], indices.array[nonzero])[:: -1 if equation.params["transposed"] else 1]
    return _combined_rows(sets, targets, sources, x.ids.reshape(-1, math.prod(shape[1:])), shape[0]).reshape(shape)


@_rule("solve")
def _solve(sets: Sets, equation: Equation, matrix: Fact, b: Fact) -> Ids:
    """Each system of a stack, and each right-hand side, is independent of the others."""
    axes = [b.array.ndim - 2], range(matrix.array.ndim)[-2:]
    return sets.union(sets.reduced(b.ids, axes[0]), sets.reduced(matrix.ids, axes[1]))


@_rule("convolve")
def _convolve(sets: Sets, equation: Equation, *facts: Fact) -> Ids:
    window = equation.params["window"]
    n = len(window)
    kernel, signal = sorted([x.ids for x in facts], key=lambda ids: math.prod(ids.shape[-n:]))
    taps, last = kernel.shape[-n:], tuple(range(-n, 0))
    for axis, w, m in zip(last, window, taps):  # out[k] reads signal[k - m + 1 : k + 1], which is zero beyond its ends
        read = np.arange(w.start - m + 1, w.stop)
        inside = (read >= 0) & (read < signal.shape[axis])
        signal = signal.take(read, axis, mode="clip") * inside.reshape(-1, *[1] * (-1 - axis))
    weights = np.flip(kernel, last).reshape(*kernel.shape[:-n], *[1] * n, *taps)
    terms = _times(sets, sliding_window_view(signal, taps, last), weights)
    return sets.reduced(terms, range(terms.ndim)[-n:]).reshape(terms.shape[:-n])


def _positions(equation: Equation, indices: Sequence[Fact]) -> tuple[list[np.ndarray], list[int]]:
    """The indices with 0 for each unknown one, and the axes of those. The caller collapses such an axis to length 1."""
    positions = [i.array if i.known else np.zeros(i.array.shape, np.int64) for i in indices]
    return positions, [axis for axis, i in zip(equation.params["axes"], indices) if not i.known]


@_rule("gather")
def _gather(sets: Sets, equation: Equation, x: Fact, *indices: Fact) -> Ids:
    if x.known:
        return INDEPENDENT
    positions, unknown_axes = _positions(equation, indices)
    return gather.impl(sets.reduced(x.array, unknown_axes) if unknown_axes else x.array, *positions, **equation.params)


@_rule("set_slice", "add_slice", table=WRITES)
def _write_window(sets: Sets, equation: Equation, target: Cell, v: Fact) -> Ids:
    ids = v.ids
    if equation.primitive is not set_slice:
        ids = sets.union(slice_.impl(target.value, **equation.params), ids)
    return set_slice.onto(target, [ids], equation.params)


@_rule("scatter", "scatter_add", table=WRITES)
def _scatter(sets: Sets, equation: Equation, target: Cell, v: Fact, *indices: Fact) -> Ids:
    (positions, unknown_axes), params = _positions(equation, indices), equation.params
    if equation.primitive is scatter and not unknown_axes:
        return scatter.onto(target, [v.ids, *positions], params)
    shape, ids = kept_shape(target.value.shape, unknown_axes), v.ids
    if count := math.prod(index_shape(positions)) - 1:  # writes to the same place each take the union of them all
        places = np.ravel_multi_index(tuple(positions), [shape[axis] for axis in params["axes"]], mode="wrap")
        distinct, targets = np.unique(places.ravel(), return_inverse=True)
        rows = _combined_rows(sets, targets, slice(None), ids.reshape(count + 1, -1), len(distinct))
        ids = rows[targets].reshape(ids.shape)
    if unknown_axes:
        return sets.union(target.value, scatter.impl(np.zeros(shape, np.int64), ids, *positions, **params))
    ids = sets.union(gather.impl(target.value, *positions, **params), ids)
    return scatter.onto(target, [ids, *positions], params)
