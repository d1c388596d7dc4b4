"""Seeded random smooth functions from a 3 x 3 array to another, with fad's control flow or with Python's."""

import types

import numpy as np

SHAPE = (3, 3)


def _scan(f, carry, xs, reverse=False):
    ys = [None] * len(xs)
    for i in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[i] = f(carry.copy(), xs[i])
    return carry, np.stack(ys)


def _while_loop(test, body, value):
    while test(value):
        value = body(value)
    return value


def _fori_loop(lower, upper, body, value):
    return _while_loop(lambda c: c[0] < upper, lambda c: (c[0] + 1, body(c[0], c[1].copy())), (lower, value))[1]


PYTHON = types.SimpleNamespace(
    scan=_scan,
    while_loop=_while_loop,
    fori_loop=_fori_loop,
    cond=lambda pred, yes, no, *operands: (yes if pred else no)(*operands),
)


def _through_view(a, b):
    c = a.copy()
    row = c[1]
    row *= b[0]
    c.T[0, 1:] = b[2, :2]
    return c + row


def _scattered(a, b):
    c = a.copy()
    c[[0, 2, 0], [1, 1, 1]] = b[1]
    return c


OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a * np.cos(b),
    lambda a, b: np.sin(a) - b[0],
    lambda a, b: a / (2 + b**2),
    lambda a, b: np.tanh(a @ b.T),
    lambda a, b: np.logaddexp(a, b[:, :1]) / 2,
    lambda a, b: np.sqrt(1 + a * a) * np.exp(-np.mean(b**2, axis=0)),
    lambda a, b: np.log1p(a**2) - np.max(b + np.arange(3), axis=1, keepdims=True) / 3,
    lambda a, b: np.where(a > 0.123, b, np.sin(a)),
    lambda a, b: np.roll(a, 1, 0) + np.flip(b, 1),
    lambda a, b: np.concatenate([a[:, 1:], b[:, :1]], 1),
    lambda a, b: np.pad(a[1:, :-1], ((0, 1), (1, 0))) + b.reshape(9)[::3],
    lambda a, b: a[[2, 0, 2]] * np.tanh(b.sum()),
    lambda a, b: (2 + np.sin(a)) ** np.cos(b),
    _through_view,
    _scattered,
]


def _looped(flow, inner, kind):
    def step(carry, row):
        new = np.sin(inner(carry * np.cos(row)))
        return new, new[1]

    def write(i, c):
        c[i] = np.sin(inner(c)[i - 1])
        return c

    return [
        lambda a, b: np.add(*flow.scan(step, a, b)),
        lambda a, b: flow.scan(lambda c, row: step(c + b, row), a, b, reverse=True)[1],
        lambda a, b: flow.cond(np.sin(40 * a[0, 0]) > 0.1, lambda c: inner(c) * b, np.cos, a),
        lambda a, b: flow.fori_loop(1, 3, write, a + b),
        lambda a, b: flow.while_loop(
            lambda c: c[0] < 2, lambda c: (c[0] + 0.9, np.sin(inner(c[1]) + b)), (np.sin(30 * b[0, 0]), a)
        )[1],
    ][kind]


def random_function(seed, flow=None, length=6):
    """Control flow is taken from `flow`, `fad` or `PYTHON`; with none the function is straight."""
    rng = np.random.default_rng(seed)
    steps = []
    for n in range(length):
        operation = OPERATIONS[rng.integers(len(OPERATIONS))]
        if flow is not None and n == length // 2:
            inner = random_function(rng.integers(10**6), flow if length > 3 and seed % 4 == 0 else None, 2)
            operation = _looped(flow, inner, rng.integers(5))
        steps.append((operation, n, rng.integers(n + 1)))

    def f(x):
        values = [x]
        for operation, i, j in steps:
            values.append(operation(values[i], values[j]))
        return values[-1]

    return f
