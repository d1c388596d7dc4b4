"""The values that fad's core operations must give."""

import numpy as np


def ramp(*shape):
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape)


def full(value, shape=(2, 3)):
    return np.full(shape, float(value))


def tied(first):
    x = ramp(2, 3, 2)
    x[0, 0, 0] = first
    return x


def at(values):
    out = np.zeros(12)
    out[list(values)] = list(values.values())
    return out.reshape(2, 3, 2)


def around(axis, sizes, values):
    pieces = [full(v, tuple(n if a == axis else d for a, d in enumerate((4, 5, 6)))) for n, v in zip(sizes, values)]
    return pieces, np.concatenate(pieces, axis)


X, A, B, G = ramp(2, 3) / 4, ramp(3, 2, 2, 3), ramp(2, 3, 2), ramp(3, 2, 2, 2)

# name: (function, arguments, cotangent, gradients)
CASES = {
    "add": (np.add, [full(1), full(2)], X, [X, X]),
    "subtract": (np.subtract, [full(2), full(1)], X, [X, -X]),
    "multiply": (np.multiply, [full(1), full(2)], full(1), [full(2), full(1)]),
    "divide": (np.divide, [full(1), full(2)], full(1), [full(0.5), full(-0.25)]),
    "divide, huge": (np.divide, [full(1e200), full(1e200)], full(1), [full(1e-200), full(-1e-200)]),
    "negative": (np.negative, [X], X, [-X]),
    "broadcast": (np.multiply, [ramp(1, 1, 2, 3), ramp(3)], full(1, (1, 1, 2, 3)), [[[[[1, 2, 3]] * 2]], [5, 7, 9]]),
    "dot": (np.dot, [full(1), full(2, (3, 2))], full(1, (2, 2)), [full(4), full(2, (3, 2))]),
    "matmul, batched": (np.matmul, [A, B], G, [np.einsum("abik,bjk->abij", G, B), np.einsum("abij,abik->bjk", A, G)]),
    "exp": (np.exp, [full(2)], full(5), [full(5 * np.e**2)]),
    "log": (np.log, [full(2)], full(5), [full(2.5)]),
    "sin": (np.sin, [X], X, [X * np.cos(X)]),
    "cos": (np.cos, [X], X, [-X * np.sin(X)]),
    "tanh": (np.tanh, [X], X, [X / np.cosh(X) ** 2]),
    "power": (np.power, [full(2), full(2, 1)], full(1), [full(4), [24 * np.log(2)]]),
    "power, 0**0": (np.power, [full(0), full(0, 1)], full(1), [full(0), [0]]),
    "clip": (lambda x: np.clip(x, 2.0, 4.0), [ramp(5)], ramp(5), [[0, 2, 3, 4, 0]]),
    "equal": (lambda x: x * (x == 2.0), [ramp(3)], ramp(3), [[0, 2, 0]]),
    "sum": (np.sum, [full(1)], 9.0, [full(9)]),
    "sum, axis 0": (lambda x: np.sum(x, 0, keepdims=True), [X], ramp(1, 3), [[[1, 2, 3]] * 2]),
    "sum, two axes": (lambda x: x.sum((0, -1)), [ramp(2, 2, 2)], ramp(2), [[[[1, 1], [2, 2]]] * 2]),
    "mean": (np.mean, [full(1)], 9.0, [full(1.5)]),
    "mean, axis 1": (lambda x: np.mean(x, 1), [X], full(3, 2), [full(1)]),
    "max, tie": (np.max, [np.array([[2.0, 2, 1], [1, 1, 1]])], 9.0, [[[4.5, 4.5, 0], [0, 0, 0]]]),
    "max, axis 0": (
        lambda x: np.max(x, 0),
        [tied(7)],
        full(2, (3, 2)),
        [at({0: 1, 6: 1, 7: 2, 8: 2, 9: 2, 10: 2, 11: 2})],
    ),
    "max, axis 1": (lambda x: np.max(x, 1), [tied(5)], full(2, (2, 2)), [at({0: 1, 4: 1, 5: 2, 10: 2, 11: 2})]),
    "max, axis 2": (lambda x: np.max(x, 2), [tied(2)], full(2), [at({0: 1, 1: 1, 3: 2, 5: 2, 7: 2, 9: 2, 11: 2})]),
    "transpose": (np.transpose, [ramp(2, 3, 4)], ramp(4, 3, 2), [ramp(4, 3, 2).T]),
    "permute a cube": (
        lambda x: x.transpose(1, 2, 0),
        [ramp(3, 3, 3)],
        ramp(3, 3, 3),
        [ramp(3, 3, 3).transpose(2, 0, 1)],
    ),
    "flatten": (lambda x: x.flatten(), [X], ramp(6), [ramp(2, 3)]),
    "reshape": (lambda x: x.reshape(2, 10), [ramp(2, 2, 5)], ramp(2, 10), [ramp(2, 2, 5)]),
    "expand": (lambda x: np.broadcast_to(x, (2, 2, 3)), [ramp(1, 2, 3)], ramp(2, 2, 3), [2 * ramp(1, 2, 3) + 6]),
    "pad": (lambda x: np.pad(x, ((1, 0), (2, 1))), [X], ramp(3, 6), [ramp(3, 6)[1:, 2:5]]),
    "crop": (lambda x: x[1:, 2:5], [ramp(3, 6)], X, [np.pad(X, ((1, 0), (2, 1)))]),
    "row": (lambda x: x[1], [X], ramp(3), [[[0, 0, 0], [1, 2, 3]]]),
    "repeated index": (lambda x: x[[0, 1, 0], [2, 1, 2]], [X], ramp(3), [[[0, 0, 4], [0, 2, 0]]]),
}


def leaves(x):
    return x if isinstance(x, list) else [x]
