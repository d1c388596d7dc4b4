"""Arithmetic, reductions, movement and products."""

import numpy as np

from tests.table import positive, real, row

MASK = np.array([[True, False, True], [False, False, True]])

ROWS = [
    *[row(f.__name__, f, real(2, 3), real(3), complex=True) for f in (np.add, np.subtract, np.multiply)],
    *[row(f.__name__, f, real(2, 1), real(3)) for f in (np.maximum, np.minimum, np.logaddexp)],
    *[row(f.__name__, f, real(2, 3), complex=True) for f in (np.negative, np.exp, np.sin, np.cos, np.tanh, np.abs)],
    *[row(f.__name__, f, positive(2, 3), complex=True) for f in (np.log, np.log1p, np.sqrt, np.square)],
    *[row(f.__name__, f, real(4), complex=True) for f in (np.real, np.imag, np.conjugate, np.positive, np.sign)],
    row("add, 0-d", np.add, real(), real()),
    row("multiply, empty", np.multiply, real(0, 3), real(3)),
    row("divide", np.divide, real(2, 3), positive(2, 1), complex=True),
    row("power", np.power, positive(2, 3), real(3), complex=True),
    row("power, constants", lambda x: (x**2, x**3, x**-1.5, 2.0**x, x**0, x**1), positive(4)),
    row("clip", np.clip, real(3, 4), real(4), positive()),
    row("clip, one bound", lambda x: (x.clip(None, 0.5), np.clip(x, -1, None)), real(6)),
    row("where", np.where, MASK, real(3), real(2, 1), complex=True),
    row("comparisons", lambda x, y: [x < y, x <= y, x > y, x >= y, x == y, x != y], real(4), real(4)),
    row("astype", lambda x: (x.astype(complex), x.astype(int), x.astype(bool), x.astype(float)), real(4)),
    row("copy", lambda x: (np.copy(x), x.copy()), real(2, 3)),
    row("sum", lambda x: (np.sum(x), x.sum(1), x.sum((0, -1), keepdims=True)), real(2, 3, 2), complex=True),
    row("sum, where", lambda x, m: np.sum(x, 0, where=m, initial=2.0), real(2, 3), MASK),
    row("sum, empty", lambda x: x.sum(0), real(0, 2)),
    row("mean", lambda x: (np.mean(x), x.mean(-1, keepdims=True), x.mean(1, where=MASK)), real(2, 3), complex=True),
    row("max", lambda x: (np.max(x), x.max(1), x.max((0, 2), keepdims=True)), real(3, 3, 3)),
    row("min", lambda x: (np.min(x), x.min(0, initial=0.1, where=MASK)), real(2, 3)),
    row("argmax", lambda x: (np.argmax(x), x.argmin(1), x.argmax(0, keepdims=True)), real(2, 3)),
    row("any", lambda x: (np.any(x > 0), (x > 0).all(0)), real(2, 3)),
    row("reshape", lambda x: (x.reshape(3, -1), x.reshape(4, 3, order="F"), x.flatten("F")), real(2, 3, 2)),
    row("ravel", lambda x: (x.ravel(), x.T.ravel()), real(2, 3)),
    row("transpose", lambda x: (x.T, x.transpose(1, 2, 0), np.transpose(x, (-1, 0, 1))), real(3, 3, 3)),
    row("swapaxes", lambda x: x.swapaxes(0, -1), real(2, 3, 4)),
    row("moveaxis", lambda x: np.moveaxis(x, (0, 1), (-1, 0)), real(2, 3, 4)),
    row("broadcast_to", lambda x: np.broadcast_to(x, (2, 4, 3)), real(1, 3)),
    row("squeeze", lambda x: (x.squeeze(), np.squeeze(x, 0)), real(1, 3, 1)),
    row("expand_dims", lambda x: np.expand_dims(x, (0, -1)), real(3)),
    row("flip", lambda x: (np.flip(x), np.flip(x, -1)), real(2, 3)),
    row("roll", lambda x: (np.roll(x, 2), np.roll(x, (1, -1), (0, 1)), np.roll(x, 4, 1)), real(3, 4)),
    row("pad", lambda x: np.pad(x, ((1, 0), (2, 1))), real(2, 3)),
    row("pad, values", lambda x, c: np.pad(x, 1, constant_values=c), real(2, 3), real(2)),
    row("pad, modes", lambda x: [np.pad(x, (1, 4), m) for m in ("edge", "wrap", "reflect", "symmetric")], real(2, 3)),
    row("concatenate", lambda x, y: np.concatenate([x, y, x], -1), real(2, 3), real(2, 1), complex=True),
    row("stack", lambda x, y: np.stack([x, y], 1), real(2, 3), real(2, 3)),
    row("split", lambda x: np.split(x, [1, 3], 1)[1:], real(2, 5)),
    row("array_split", lambda x: np.array_split(x, 3), real(7)),
    row(
        "full_like",
        lambda x, c: (np.full_like(x + 0 * c, c), np.zeros_like(x), np.ones_like(x, int)),
        real(2, 3),
        real(),
    ),
    row("dot", np.dot, real(2, 3), real(2, 3, 4), complex=True),
    row("dot, scalar", np.dot, real(), real(3)),
    *[
        row(f"matmul, {a} by {b}", np.matmul, real(*a), real(*b), complex=True)
        for a, b in [
            ((3,), (3,)),
            ((3, 3), (3,)),
            ((3,), (3, 2)),
            ((3, 3), (3, 3)),
            ((2, 2, 3), (3,)),
            ((3,), (2, 3, 2)),
            ((2, 2, 3), (3, 1)),
            ((2, 1, 2, 3), (3, 3, 2)),
            ((2, 0), (0, 3)),
        ]
    ],
]
