"""Finds the kernels that work row by row, as the passes of a softmax or a layer norm do.

Where each row of one kernel needs only the same row of those before it, a chunk of rows can go through all of them
while it is in the cache, and the threads need not wait for each other in between.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from fad.backends.loops.affine import Shape, constant_of, counter, factor_of, terms_of
from fad.backends.loops.bodies import renumber
from fad.backends.loops.plan import Buffer, Kernel, Nest, Op

_LONG_ROW = 64  # elements; a loop that was merged loses little by being split into such rows again


def by_rows(kernel: Kernel, rows: int) -> Kernel | None:
    """The kernel with an outermost loop of this length, if it can have one."""
    (extents, body), *others = kernel.nests
    if others or not extents or kernel.ordered:
        return None
    if extents[0] == rows:
        return kernel
    columns, left = divmod(extents[0], rows)
    if len(extents) > 1 or left or columns < _LONG_ROW:
        return None
    return kernel._replace(nests=[Nest((rows, columns), renumber(body, [counter(0) * columns + counter(1)]))])


def are_independent(kernels: Sequence[Kernel]) -> bool:
    """Whether different rows of these kernels may run in any order.

    A buffer that several touch must be divided among the rows, or be read alike by all rows. Any other read could meet
    a store of a kernel that works in place.
    """
    strides: defaultdict[Buffer, set[int | None]] = defaultdict(set)
    users: defaultdict[Buffer, set[int]] = defaultdict(set)
    for number, kernel in enumerate(kernels):
        ((extents, body),) = kernel.nests
        for op in body:
            if op.buffer is not None:
                strides[op.buffer].add(_row_stride(op, extents))
                users[op.buffer].add(number)
    return all(len(users[b]) == 1 or (len(found) == 1 and None not in found) for b, found in strides.items())


def _row_stride(op: Op, extents: Shape) -> int | None:
    """The length of the stretch of memory that each row has to itself in this access, or 0 if all rows read alike."""
    stride = factor_of(op.offset, 0)
    if op.position is not None or not stride:
        return 0 if op.name == "load" and op.position is None else None
    reaches = [factor * (extents[axis] - 1) for axis, factor in terms_of(op.offset) if axis]
    low, high = (constant_of(op.offset) + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
    return stride if low >= 0 and high < stride else None
