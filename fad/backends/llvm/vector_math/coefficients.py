"""The constants of the vector functions, derived from their series rather than listed."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from fad.backends.llvm.vector_math.lanes import DOUBLE, SINGLE, Format

LN2 = Fraction("0.6931471805599453094172321214581765680755")
LN10 = Fraction("2.3025850929940456840179914546843642076011")
PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944")


def split(number: Fraction, bits: int, parts: int = 2) -> list[float]:
    """Floats that sum to `number`. All but the last have only `bits` bits, so their small multiples are exact."""
    if parts == 1:
        return [float(number)]
    unit = Fraction(2) ** (math.frexp(number)[1] - bits)
    head = round(number / unit) * unit
    return [float(head), *split(number - head, bits, parts - 1)]


def fit(
    term: Callable[[int], float], low: float, high: float, single: int, double: int, spare: int = 6
) -> dict[Format, list[float]]:
    """For each format, that many coefficients of a near-minimax polynomial for `Σ term(k) xᵏ` on [low, high].

    This is Chebyshev economisation: a long Taylor polynomial loses its top term, again and again, by subtracting the
    multiple of a Chebyshev polynomial that cancels it. It starts with `spare` terms more than are kept.
    """
    taylor = [term(k) for k in range(double + spare)]
    slope, offset = 2 / (high - low), -(high + low) / (high - low)
    chebyshev = [[1.0], [offset, slope]]
    while len(chebyshev) < len(taylor):  # T[n+1] = 2 (slope x + offset) T[n] - T[n-1]
        before, last = chebyshev[-2:]
        terms = zip([0.0, *last], [*last, 0.0], [*before, 0.0, 0.0])
        chebyshev.append([2 * (slope * a + offset * b) - c for a, b, c in terms])

    def economise(count: int) -> list[float]:
        change = [0.0] * len(taylor)  # kept apart, so that each coefficient is rounded once
        for n in reversed(range(count, len(taylor))):
            multiple = (taylor[n] + change[n]) / chebyshev[n][n]
            change = [c - multiple * t for c, t in zip(change, chebyshev[n])]
        return [t + c for t, c in zip(taylor[:count], change)]

    return {SINGLE: economise(single), DOUBLE: economise(double)}
