"""Subdividing the range of an integral until the integrand is resolved, and finding where it cannot be.

The derivative of a steep step is a narrow spike, which an adaptive rule can miss altogether. The step itself cannot
be missed by a rule that samples both ends of each panel. So a derivative is integrated on panels that resolve the
integrand. Where bisection reaches the precision of floats, the integrand has a jump, a singularity or a cusp.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Function = Callable[[float], float]

MOST_SUSPECTS = 64

_DEGREE = 16
_ANGLES = np.linspace(0, np.pi, _DEGREE + 1)
_NODES = (1 - np.cos(_ANGLES)) / 2  # Chebyshev's, on [0, 1]
# From the values at the nodes, the last four Chebyshev coefficients of the polynomial through them.
_TAIL = np.cos(np.outer(range(_DEGREE - 3, _DEGREE + 1), _ANGLES)) * np.r_[0.5, np.ones(_DEGREE - 1), 0.5] * 2 / _DEGREE

_MOST_OPEN = 32  # panels that are bisected further at each depth, which bounds the work on a rough integrand
_NOISE, _NOISY_DEPTHS = 1e-5, 4  # an error this small, that stays in both halves this often, is rounding error
_NARROWEST = 4096  # ulp
_CLEARANCE = 1e-4  # of the range. QUADPACK extrapolates towards a singularity, and needs room for that


def sampled(f: Function, points: np.ndarray) -> np.ndarray:
    """The values of `f`, with NaN where it raises, as it may at an end or a singularity that `quad` never visits."""

    def value(x: float) -> float:
        try:
            return f(x)
        except Exception:
            return math.nan

    return np.array([value(x) for x in points], float)


class Range:
    """The range of an integral in a variable `t`. An infinite range is mapped into [-1, 1], with infinity at 0."""

    def __init__(self, a: float, b: float) -> None:
        self.low, self.high = low, high = min(a, b), max(a, b)
        self.is_infinite = math.isinf(low) or math.isinf(high)
        self._origin = low if math.isfinite(low) else high if math.isfinite(high) else 0.0
        self.ends = (-float(math.isinf(low)), float(math.isinf(high))) if self.is_infinite else (low, high)
        self.length = self.ends[1] - self.ends[0]

    def x(self, t: float) -> float:
        return self._origin + (1 - abs(t)) / t if self.is_infinite else t

    def t(self, x: float) -> float:
        offset = x - self._origin
        return math.copysign(1, offset) / (1 + abs(offset)) if self.is_infinite else x

    def first_breaks(self, visited: Sequence[float], given: Sequence[float]) -> list[float]:
        """Breaks as dense as the points that `quad` has `visited`, with the user's, and the nearest to infinity."""
        points = sorted(set(map(self.t, visited)))
        breaks = [*self.ends, *points[21:-10:21], *[x for x in given if self.low < x < self.high]]
        if self.is_infinite:
            breaks += [0.0, *[t for t in points if t < 0][-1:], *[t for t in points if t > 0][:1]]
        return sorted(set(breaks))


class _Panel(NamedTuple):
    left: float
    right: float
    values: np.ndarray
    error: float
    noisy_depths: int = 0


def _panel(f: Function, left: float, right: float) -> _Panel:
    values = sampled(f, np.append(left + (right - left) * _NODES[:-1], right))
    return _Panel(left, right, values, float(np.abs(_TAIL @ values).max()) if np.isfinite(values).all() else math.inf)


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]


def subdivided(
    f: Function, span: Range, breaks: Sequence[float], eps: float
) -> tuple[list[float], list[tuple[float, float]]]:
    """Refine the `breaks` until a polynomial fits `f` on each panel, for an `f` whose rounding error is about `eps`.

    Returns the new breaks, and the suspects: the `x` and the radius of each place where that is impossible.
    """

    def in_t(t: float) -> float:
        return f(span.x(t))

    pairs = [pair for pair in itertools.pairwise(breaks) if not (span.is_infinite and 0 in pair)]
    panels = [_panel(in_t, *pair) for pair in pairs]
    mean = sum(np.median(np.abs(np.nan_to_num(p.values))) * (p.right - p.left) for p in panels) / span.length

    def size(p: _Panel) -> float:
        return mean + np.abs(_finite(p.values)).max(initial=0)

    def ulp(p: _Panel) -> float:
        return math.ulp(max(abs(p.left), abs(p.right), 1e-6 * span.length))

    def is_open(p: _Panel) -> bool:
        if not (values := _finite(p.values)).size or p.noisy_depths >= _NOISY_DEPTHS:
            return False
        # The tolerance shrinks on the narrowest panels, so that a cusp is followed to its tip.
        width = p.right - p.left
        tolerance = max(math.sqrt(eps) * min(1e6 * width / span.length, 1), 64 * eps)
        return p.error > tolerance * size(p) + 2 * ulp(p) / width * np.ptp(values)

    first, found, narrowest = set(breaks), set(breaks), []
    while panels := sorted(filter(is_open, panels), key=lambda p: -p.error)[:_MOST_OPEN]:
        parents, panels = panels, []
        for p in parents:
            if p.right - p.left <= _NARROWEST * ulp(p):
                narrowest.append(p)
                continue
            found.add(middle := (p.left + p.right) / 2)
            halves = _panel(in_t, p.left, middle), _panel(in_t, middle, p.right)
            noisy = all(is_open(half) and half.error < _NOISE * size(half) for half in halves)
            panels += [half._replace(noisy_depths=p.noisy_depths + 1 if noisy else 0) for half in halves]

    places: dict[float, float] = {}
    for p in sorted(narrowest, key=lambda p: -p.error):
        width, middle = p.right - p.left, (p.left + p.right) / 2
        known = [t for t in (*span.ends, *places) if abs(t - middle) < 4 * width]
        places.setdefault(known[0] if known else _sharpest(in_t, p), width)
    for place in places:
        clearance = _CLEARANCE * (abs(place) if span.is_infinite else span.length)
        # The first breaks may mark a feature that lies close by.
        found = {t for t in found if abs(t - place) > (clearance / 1000 if t in first else clearance)}
    suspects = [(span.x(t), 4 * width / t**2 if span.is_infinite else 4 * width) for t, width in places.items()]
    return sorted({*found, *places, *span.ends}), suspects[:MOST_SUSPECTS]


def _sharpest(f: Function, p: _Panel) -> float:
    """The place of the one irregularity in a panel, to within a few ulp."""
    for _ in range(int(math.log2(_NARROWEST)) - 1):
        quarter = (p.right - p.left) / 4
        points = p.left + quarter * np.arange(5)
        bends = np.abs(np.diff(values := sampled(f, points), 2))
        if not np.isfinite(values).all():
            return float(points[np.argmin(np.isfinite(values))])
        left = points[np.argmax(bends)]
        p = p._replace(left=left, right=left + 2 * quarter)
    return float(p.left + p.right) / 2


def discontinuity(f: Function, span: Range, x: float, radius: float) -> float:
    """How much `f` changes within `radius` of `x`, or 0 if that shrinks with the radius, as it does at a cusp."""
    near, far = (
        _finite(sampled(f, np.linspace(max(x - r, span.low), min(x + r, span.high), 8))) for r in (radius, 1e4 * radius)
    )
    if not near.size or not far.size:
        return 0.0
    change = float(np.ptp(near))
    return change if change > np.ptp(far) / 4 + 1e-12 * np.abs(near).max() else 0.0


def is_rounding_error(f: Function, span: Range, x: float, radius: float, change: float) -> bool:
    """Whether a jump is one of the many, at all distances, that cancellation makes, as in `(1 - cos(x)) / x**2`."""
    reach = 1e-5 * (1 + abs(x) if span.is_infinite else span.length)
    distances = [d for d in reach * 0.5 ** np.arange(45) if d > 2 * radius]
    for side in -1, 1:
        inside = [d for d in distances if span.low < x + 2 * side * d < span.high]
        if sum(_panel(f, x + side * d, x + 2 * side * d).error > 1e-4 * change for d in inside) >= 3:
            return True
    return False
