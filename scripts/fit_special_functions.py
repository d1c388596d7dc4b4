"""Fit the polynomials of the special functions, and write them to fad/overrides/scipy/special/coefficients.py.

    python -m scripts.fit_special_functions

Each is the Chebyshev series of a smooth function that is computed with mpmath, cut off where the rest is negligible in
float32 or in float64. Such a series is within a few bits of the best polynomial of its degree.
"""

from pathlib import Path
from typing import NamedTuple

import mpmath as mp
from mpmath import mpf

TARGET = Path(__file__).parents[1] / "fad" / "overrides" / "scipy" / "special" / "coefficients.py"
EPSILONS = {"f": 2.0**-24, "d": 2.0**-53}  # half an ulp of 1
NODES = 64
PIVOT, LARGE = 3, 8


class Fit(NamedTuple):
    """`function` on [low, high], with an error of at most `tolerance` times half an ulp of 1."""

    meaning: str
    function: object
    low: object
    high: object
    tolerance: float


def unfolded(t):
    """The x for which `(x - PIVOT) / (x + PIVOT)` is t."""
    return PIVOT * (1 + t) / (1 - t)


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x)


def hazard_excess(x):
    return mp.sqrt(2 / mp.pi) / erfcx(x / mp.sqrt(2)) - x


def digamma_root():
    return mp.findroot(mp.digamma, 1.5)


def stirling(x):
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def folded(meaning, function, tolerance, low=0, high=None):
    """A function of x, fitted in t. Without `high`, it is on the whole half line."""
    ends = [mpf(1) if x is None else mpf(x - PIVOT) / (x + PIVOT) for x in (low, high)]
    return Fit(f"{meaning}, in t", lambda t: function(unfolded(t)), *ends, tolerance)


def asymptotic(meaning, function, tolerance):
    return Fit(f"{meaning}, in w", lambda w: function(1 / mp.sqrt(w)), 0, mpf(1) / LARGE**2, tolerance)


def zeta_tail(s):
    def rest(x):
        return x * x * (mp.zeta(s, x) * x ** (s - 1) - mpf(1) / (s - 1) - 0.5 / x)

    return asymptotic(f"x² (x^{s - 1} zeta({s}, x) - 1/{s - 1} - 1/2x)", rest, 4)


def bessel_tail(n):
    def scaled(x):
        return mp.sqrt(x) * mp.besseli(n, x) * mp.exp(-x)

    return Fit(f"sqrt(x) i{n}e(x), in 2 LARGE / x - 1", lambda u: scaled(2 * LARGE / (u + 1)), -1, 1, 0.2)


def fits():
    root = digamma_root()
    return {
        "ERF": Fit("erf(x) / x - 1, in x² up to 1", lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, 0, 1, 0.3),
        "ERFCX": folded(
            "((x + 1/2) erfcx(x) - 1/2) (x + PIVOT) / x", lambda x: ((x + 0.5) * erfcx(x) - 0.5) * (x + PIVOT) / x, 0.2
        ),
        "HAZARD_EXCESS": folded("(x + 5/4) (hazard(x) - x)", lambda x: (x + 1.25) * hazard_excess(x), 0.4),
        "LOG_GAMMA": folded(
            "gammaln(x) / (x - 1) (x - 2) from 1 to LARGE",
            lambda x: mp.loggamma(x) / (x - 1) / (x - 2),
            0.06,
            1,
            LARGE,
        ),
        "DIGAMMA": folded("psi(x) / (x - root) from 1 to LARGE", lambda x: mp.digamma(x) / (x - root), 0.1, 1, LARGE),
        "STIRLING": asymptotic("x (gammaln(x) - (x - 1/2) log(x) + x - log(2π) / 2)", stirling, 0.5),
        "DIGAMMA_TAIL": asymptotic(  # tight, since its divided difference is used too
            "x² (log(x) - 1/2x - psi(x))", lambda x: x * x * (mp.log(x) - 0.5 / x - mp.digamma(x)), 0.1
        ),
        **{f"I{n}E_TAIL": bessel_tail(n) for n in range(2)},
        **{f"ZETA_{s}_TAIL": zeta_tail(s) for s in range(2, 6)},
    }


def chebyshev_series(fit):
    angles = [mp.pi * (k + 0.5) / NODES for k in range(NODES)]
    values = [fit.function(fit.low + (fit.high - fit.low) * (1 + mp.cos(angle)) / 2) for angle in angles]
    return [mp.fdot(values, [mp.cos(n * a) for a in angles]) * (2 if n else 1) / NODES for n in range(NODES)]


def in_powers(series, low, high):
    """The coefficients of 1, x, x², ... of a Chebyshev series on [low, high]."""
    slope, offset = mpf(2) / (high - low), mpf(low + high) / (low - high)
    polynomials = [[mpf(1)], [offset, slope]]
    while len(polynomials) < len(series):
        before, last = polynomials[-2:]
        polynomials.append(
            [2 * (slope * a + offset * b) - c for a, b, c in zip([0, *last], [*last, 0], [*before, 0, 0])]
        )
    return [mp.fsum(c * p[k] for c, p in zip(series, polynomials) if k < len(p)) for k in range(len(series))]


def table(name, fit):
    series, lines = chebyshev_series(fit), [f"# {fit.meaning}", f"{name} = {{"]
    for character, epsilon in EPSILONS.items():
        count = next(n for n in range(2, NODES) if mp.fsum(series[n:], absolute=True) < fit.tolerance * epsilon)
        numbers = [
            f"{float(c):.{8 if character == 'f' else 16}e}" for c in in_powers(series[:count], fit.low, fit.high)
        ]
        width = 6 if character == "f" else 4
        rows = [f"        {', '.join(numbers[k : k + width])}," for k in range(0, count, width)]
        lines += [f'    "{character}": (', *rows, "    ),"]
    return "\n".join([*lines, "}"])


@mp.workprec(200)
def text():
    head = float(mp.nint(digamma_root() * 2**20) / 2**20)
    middle = float(digamma_root() - head)
    root = head, middle, float(digamma_root() - head - middle)
    preamble = f'''"""The polynomials of the special functions, lowest power first, for float32 ("f") and float64 ("d").

`python -m scripts.fit_special_functions` writes this file. The variable t is `(x - PIVOT) / (x + PIVOT)`, which folds
the half line into [-1, 1], and w is `1 / x²`, for x from `LARGE` on.
"""

PIVOT, LARGE = {PIVOT}, {LARGE}
# A sum, whose first term is exact in float32.
DIGAMMA_ROOT = {root}

# fmt: off'''
    return "\n\n".join([preamble, *(table(name, fit) for name, fit in fits().items())]) + "\n"


if __name__ == "__main__":
    TARGET.write_text(text(), encoding="utf-8")
