"""The helper module that a research group shares between its scripts."""

import functools
import math
import time

import numpy as np

TIMINGS = {}


def timed(f):
    @functools.wraps(f)
    def wrapper(*args, **kwargs):
        start = time.perf_counter()
        try:
            return f(*args, **kwargs)
        finally:
            TIMINGS[f.__name__] = time.perf_counter() - start

    return wrapper


class Counted:
    def __init__(self, f):
        functools.update_wrapper(self, f)
        self.f, self.calls = f, 0

    def __call__(self, *args):
        self.calls += 1
        return self.f(*args)


def as_vector(x):
    x = np.asarray(x, dtype=np.float64)
    if x.ndim != 1 or not np.all(np.isfinite(x)):
        raise ValueError(f"expected a finite vector, got {x!r}")
    return x


def rk4(rate, y, t0, t1, steps):
    h = (t1 - t0) / steps
    for n in range(steps):
        t = t0 + n * h
        k1 = np.asarray(rate(t, y))
        k2 = np.asarray(rate(t + h / 2, y + h / 2 * k1))
        k3 = np.asarray(rate(t + h / 2, y + h / 2 * k2))
        k4 = np.asarray(rate(t + h, y + h * k3))
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        yield t + h, y


@functools.lru_cache
def gauss_rule(n):
    return np.polynomial.legendre.leggauss(n)


def integrate(f, a, b, n=6):
    nodes, weights = gauss_rule(n)
    return (b - a) / 2 * sum(w * f((a + b) / 2 + (b - a) / 2 * t) for t, w in zip(nodes, weights))


class Vector:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = float(x), float(y)

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __sub__(self, other):
        return Vector(self.x - other.x, self.y - other.y)

    def __mul__(self, k):
        return Vector(k * self.x, k * self.y)

    __rmul__ = __mul__

    def __abs__(self):
        return math.hypot(self.x, self.y)

    def __iter__(self):
        return iter((self.x, self.y))
