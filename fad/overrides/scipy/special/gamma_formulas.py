"""The gamma function's kin in elementary operations: the decompositions of their primitives.

From `LARGE` on each has an asymptotic form. Below that it is a polynomial with its zeros factored out, or is shifted
up by its recurrence. Negative arguments are reflected. docs/reference/functions.md has the measured errors.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.overrides.scipy.special import coefficients
from fad.overrides.scipy.special.coefficients import DIGAMMA, DIGAMMA_TAIL, LARGE, LOG_GAMMA, PIVOT, STIRLING
from fad.overrides.scipy.special.common import sc
from fad.primitives.formulas import polynomial

_LOG_ROOT_2_PI = math.log(2 * math.pi) / 2
_ZETA_TAILS = (coefficients.ZETA_2_TAIL, coefficients.ZETA_3_TAIL, coefficients.ZETA_4_TAIL, coefficients.ZETA_5_TAIL)
HIGHEST_ORDER = len(_ZETA_TAILS)
"""Of the polygamma functions that have a formula here."""


def _fraction(x: Array) -> Array:
    """`x` less the nearest whole number. It is exact, which `πx` is not."""
    return x - np.rint(x)


def _cotangent(x: Array) -> Array:
    """`π cot(πx)`."""
    part = _fraction(x)
    return math.pi * np.sin(math.pi * (0.5 - np.abs(part))) / np.sin(math.pi * part)


def _log_sine(part: Array) -> Array:
    """`log |sin(πx) / π|`, given the fraction of x."""
    size = np.abs(part)
    return np.log(np.where(size < 1e-10, size, np.sin(math.pi * size) / math.pi))


def _stirling_rest(x: Array) -> Array:
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, STIRLING[x.dtype.char])


def _from_one_to_large(x: Array, table: dict[str, tuple[float, ...]]) -> Array:
    """A polynomial at `x`, or at `x + 1` if x is below 1."""
    pole, centre = np.where(x < 1, x + (PIVOT + 1), x + PIVOT), np.where(x < 1, x - (PIVOT - 1), x - PIVOT)
    return polynomial(centre / pole, table[x.dtype.char])


def gammaln(x: Array) -> Array:
    size = np.abs(x)
    log = np.log(size)
    large = (size - 0.5) * (log - 1) + (_stirling_rest(size) + (_LOG_ROOT_2_PI - 0.5))
    small = (size - 1) * np.where(size < 1, size, size - 2) * _from_one_to_large(size, LOG_GAMMA)
    positive = np.where(size < LARGE, np.where(size < 1, small - log, small + 0.0), large)
    reflected = -(positive + log) - _log_sine(_fraction(x))
    return np.where(x < 0, np.where(x == -np.inf, x, np.where(x == np.floor(x), np.inf, reflected)), positive)


def digamma(x: Array) -> Array:
    y = np.where(x < 0, 1 - x, x)
    inverse, (head, middle, tail) = 1 / y, coefficients.DIGAMMA_ROOT
    large = np.log(y) - inverse * (inverse * polynomial(inverse * inverse, DIGAMMA_TAIL[x.dtype.char]) + 0.5)
    small = (np.where(y < 1, y - (head - 1), y - head) - middle - tail) * _from_one_to_large(y, DIGAMMA)
    positive = np.where(y < LARGE, np.where(y < 1, small - inverse, small), large)
    return np.where(x < 0, np.where(x == np.floor(x), np.nan, positive - _cotangent(x)), positive)


def _power(x: Array, n: int) -> Array:
    return functools.reduce(operator.mul, [x] * n)


def polygamma(order: int, x: Array) -> Array:
    """`±order! zeta(s, x)` with `s = order + 1`, where `zeta(s, x)` is the sum of `(x + k)^-s` over k ≥ 0."""
    s, y = order + 1, np.where(x < 0, 1 - x, x)
    inverse = 1 / (y + LARGE)
    series = inverse * (inverse * polynomial(inverse * inverse, _ZETA_TAILS[order - 1][x.dtype.char]) + 0.5) + 1 / order
    total = series * _power(inverse, order)
    for k in reversed(range(LARGE)):
        total = total + 1 / _power(y + k if k else y, s)
    # The sum over all whole k, negative ones too, is a polynomial in π cot(πx).
    cot = _cotangent(x)
    factors = 1, cot, cot * cot + math.pi**2 / 3, cot * (cot * cot + 2 * math.pi**2 / 3)
    both_ways = (cot * cot + math.pi**2) * factors[order - 1]
    reflected = both_ways + total if s % 2 else both_ways - total
    return np.where(x <= 0, np.where(x == np.floor(x), np.inf, reflected), total) * ((-1) ** s * math.factorial(order))


def needs_no_rise(x: Array, step: Array) -> Array:
    """Where `digamma_rise` does not apply. There the plain difference does not cancel, or an argument is negative."""
    low, high = np.minimum(x, x + step), np.maximum(x, x + step)
    return ~((low > 0) & (high < np.inf) & ((low >= LARGE) | (high < 1000)))


def digamma_rise(x: Array, step: Array) -> Array:
    """`psi(x + step) - psi(x)`, as a sum of terms that each have `step` as a factor."""
    y = x + step
    is_low = np.minimum(x, y) < LARGE
    top, bottom = 1, (x + 1) * (y + 1)  # the sum of 1 / ((x + k) (y + k)) as one fraction, since division is slow
    for k in range(2, LARGE):
        product = (x + k) * (y + k)
        top, bottom = top * product + bottom, bottom * product
    first_terms = np.where(is_low, step / y / x + step * (top / bottom), 0)

    x, y = np.where(is_low, x + LARGE, x), np.where(is_low, y + LARGE, y)
    u, v = 1 / x, 1 / y
    ratio = np.abs(step) / np.minimum(x, y)
    # Horner's rule for the asymptotic series at u², and beside it for the divided difference between u² and v².
    series, first_square, second_square = DIGAMMA_TAIL[x.dtype.char], u * u, v * v
    value: Any = series[-1]
    slope = value
    for coefficient in series[-2::-1]:
        value = value * first_square + coefficient
        slope = slope * second_square + value
    rest = np.log1p(ratio) + ratio * np.minimum(u, v) * ((u + v) * slope + 0.5)
    return first_terms + np.copysign(rest, step)


def _positive_betaln(a: Array, b: Array) -> Array:
    """Stirling's series for the gammas of large arguments, with the terms that would cancel taken out."""
    p, q = np.minimum(a, b), np.maximum(a, b)
    is_low, total = q < LARGE, p + q
    top, bottom = (functools.reduce(operator.mul, [x + k for k in range(1, LARGE)]) for x in (total, q))
    shift = np.where(is_low, np.log(total / q * (top / bottom)), 0)
    raised = np.where(is_low, q + LARGE, q)
    total, gain = p + raised, np.log1p(p / raised)
    rests = _stirling_rest(raised) - _stirling_rest(total)
    one_large = (sc.gammaln(p) - p * np.log(total) + shift) + ((p - (raised - 0.5) * gain) + rests)
    both_large = (_stirling_rest(p) + rests + _LOG_ROOT_2_PI - 0.5 * np.log(q)) - (p - 0.5) * np.log1p(q / p) - q * gain
    general = np.where(q == np.inf, np.where(p < q, -q, np.nan), np.where(p < LARGE, one_large, both_large))
    return np.where((p == 1) | (q == 1), 0 - np.log(p * q), general)


def betaln(a: Array, b: Array) -> Array:
    """With a negative argument, reflecting the gammas of negative numbers gives the beta function of positive ones."""
    p, q = np.minimum(a, b), np.maximum(a, b)
    total, is_negative = p + q, p < 0
    keeps_q = (q > 0) & (total <= 0)
    first = np.where(is_negative, 1 - np.where(keeps_q, total, p), p)
    log_beta = _positive_betaln(first, np.where(is_negative & ~keeps_q, np.where(q > 0, total, 1 - q), q))

    p_part, q_part = _fraction(p), _fraction(q)
    of_p, of_total = _log_sine(p_part), _log_sine(_fraction(p_part + q_part))
    of_others = np.where(q > 0, -np.log(q), of_total - _log_sine(q_part) - np.log(1 - total))
    reflected = np.where(keeps_q, log_beta + (of_total - of_p), of_others - of_p - log_beta)
    is_pole = (a <= 0) & (a == np.floor(a)) | (b <= 0) & (b == np.floor(b))
    at_pole = np.where(keeps_q & (q_part == 0) & np.isfinite(p), log_beta, np.inf)  # the poles may cancel
    edge = np.where(is_pole, at_pole, np.where(q == np.inf, q, reflected))
    return np.where((a <= 0) | (b <= 0), edge, log_beta)
