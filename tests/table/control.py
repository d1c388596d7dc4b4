"""Control flow, checkpoints and custom rules."""

import math

import numpy as np

import fad
from tests.table import positive, real, row


def scanned(w, init, xs, reverse=False):
    def step(carry, x):
        h = np.tanh(w * carry["h"] + x)
        return {"h": h, "n": carry["n"] + 1, "sum": carry["sum"] + h.sum()}, (h * x, carry["n"])

    return fad.scan(step, {"h": init, "n": 0, "sum": 0.0}, xs, reverse=reverse)


def grown(x, rate):
    return fad.while_loop(lambda c: c[0].sum() < 9, lambda c: (c[0] * (1 + rate), np.sin(c[1]) + c[0][0]), (x, rate))


def recurrence(x, n):
    def step(i, y):
        y[i] = np.sin(y[i - 1]) * x[i]
        return y

    return fad.fori_loop(1, n, step, x)


@fad.custom_jvp
def wave(x, k):
    return np.sin(k * x)


@wave.defjvp
def wave_jvp(primals, tangents):
    (x, k), (dx, dk) = primals, tangents
    return wave(x, k), np.cos(k * x) * (k * dx + x * dk)


@fad.custom_vjp
def foreign_exp(x):
    """It reads raw memory, as a C routine does."""
    return np.array([math.exp(v) for v in memoryview(np.ascontiguousarray(x))], x.dtype)


foreign_exp.defvjp(lambda x: (foreign_exp(x),) * 2, lambda out, g: (g * out,))

ROWS = [
    row("scan", scanned, real(2), real(2), real(3, 2)),
    row("scan, reverse", lambda w, xs: scanned(w, w, xs, reverse=True), real(2), real(3, 2)),
    row("scan, empty", lambda w, xs: scanned(w, w, xs), real(2), real(0, 2)),
    row("cond", lambda x, y: fad.cond(x[0] > 0, lambda v: np.log(x[0]) * v, np.sin, y), real(2), real(3)),
    row("while_loop", grown, positive(2), positive()),
    row("fori_loop", lambda x: recurrence(x, 4), real(4)),
    row("fori_loop, traced bound", recurrence, real(4), np.array(3)),
    row("checkpoint", lambda x, y: fad.checkpoint(lambda v: (np.sin(v * y), y))(x), real(3), real(3)),
    row("custom_jvp", lambda x, k: wave(x, k), real(3), real()),
    row("custom_vjp, untraceable", lambda x: foreign_exp(x), real(3)),
]
