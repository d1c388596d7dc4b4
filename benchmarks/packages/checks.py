"""Compares each transform of a function with the plain function and its central differences."""

import warnings

import numpy as np

import fad
from fad.errors import FadError, FadWarning


class Reference:
    """Values and differences at `x` and at a point nearby. Steps follow `scale`, so all entries are comparable."""

    def __init__(self, f, x):
        self.f, self.x, self.scale = f, x, np.where(x == 0, 1.0, np.abs(x))
        rng = np.random.default_rng(1)
        self.v = self.scale * rng.uniform(0.5, 1, x.size)
        self.other = x + 0.01 * self.scale * rng.uniform(-1, 1, x.size)
        self.values = np.array([float(f(p.copy())) for p in (x, self.other)])
        self.gradients = [self._gradient(p) for p in (x, self.other)]
        self.size = abs(self.values[0]) + np.abs(self.gradients[0]).max()
        # Two rounds of Richardson extrapolation, since a logarithm of a spectrum, say, bends sharply.
        fine, middle, coarse = (self._curvature(h) for h in (5e-5, 1e-4, 2e-4))
        self.curvature = (64 * fine - 20 * middle + coarse) / 45

    def _gradient(self, p, h=2e-6):
        return np.array([(self.f(p + h * e) - self.f(p - h * e)) / (2 * h) for e in np.diag(self.scale)], float)

    def _curvature(self, h):
        corners = [(a, b) for a in (1, -1) for b in (1, -1)]
        sums = [sum(a * b * self.f(self.x + h * (a * self.v + b * e)) for a, b in corners) for e in np.diag(self.scale)]
        return np.array(sums, float) / (4 * h * h)


# Each mode yields what fad gives, what is expected, and a relative and an absolute tolerance.


def grad(r):
    value, gradient = fad.value_and_grad(r.f)(r.x.copy())
    yield value, r.values[0], 1e-9, 0
    yield gradient * r.scale, r.gradients[0], 1e-5, 1e-8 * r.size


def jvp(r):
    yield fad.jvp(r.f, (r.x.copy(),), (r.v,))[1], r.gradients[0] @ (r.v / r.scale), 1e-5, 1e-7 * r.size


def hvp(r):
    yield fad.hvp(r.f, (r.x.copy(),), (r.v,)) * r.scale, r.curvature, 5e-4, 1e-6 * r.size


def vmap(r):
    yield fad.vmap(r.f)(np.stack([r.x, r.other])), r.values, 1e-9, 0


def jit(r):
    compiled = fad.jit(fad.grad(r.f))
    for i in (0, 1, 0):
        yield compiled((r.x, r.other)[i].copy()) * r.scale, r.gradients[i], 1e-5, 1e-8 * r.size


MODES = {mode.__name__: mode for mode in (grad, jvp, hvp, vmap, jit)}


def outcome(mode, reference):
    """One of "ok", "noisy" (right, with a warning), "refused", "crash", "warned" (wrong, with one) and "WRONG"."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            is_right = all(
                np.shape(got) == np.shape(want) and np.max(np.abs(got - want)) <= rtol * np.max(np.abs(want)) + atol
                for got, want, rtol, atol in MODES[mode](reference)
            )
        except Exception as error:
            return "refused" if isinstance(error, FadError) else "crash"
    if any(issubclass(warning.category, FadWarning) for warning in caught):
        return "noisy" if is_right else "warned"
    return "ok" if is_right else "WRONG"
