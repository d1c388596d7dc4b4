"""The error of each elementwise derivative against mpmath, in units in the last place.

`python -m tests.helpers.accuracy` rewrites the table in docs/reference/accuracy.md.
tests/test_accuracy.py runs a small sample.
"""

import dataclasses
import pathlib
from collections.abc import Callable

import mpmath as mp
import numpy as np

import fad

DTYPES = "float64", "float32"
RUNNERS = None, "numpy", "llvm"  # uncompiled, and then each back end


def magnitudes(rng, n, info):
    """Half from all binades, the subnormal ones too, and half of everyday size."""
    anywhere = 2.0 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1e-6, n)
    return np.where(rng.random(n) < 0.5, anywhere, 2.0 ** rng.uniform(-6, 6, n))


def signed(draw):
    return lambda rng, n, info: rng.choice([-1, 1], n) * draw(rng, n, info)


def exponents(rng, n, info):
    """Small numbers, and all those up to where `exp` underflows."""
    return np.where(rng.random(n) < 0.5, np.minimum(magnitudes(rng, n, info), 1), rng.uniform(0, 0.8 * info.maxexp, n))


def below_one(rng, n, info):
    near_one = 1 - 2.0 ** rng.uniform(-info.nmant, 0, n)
    return np.where(rng.random(n) < 0.5, near_one, np.minimum(magnitudes(rng, n, info), rng.random(n)))


def above(bound):
    return lambda rng, n, info: bound + np.maximum(magnitudes(rng, n, info), info.eps)


def scaled(factor):
    return lambda rng, n, info: factor * exponents(rng, n, info)


def pairs(draw):
    """Half are unrelated, and half of similar size."""

    def both(rng, n, info):
        x = draw(rng, n, info)
        return x, np.where(rng.random(n) < 0.5, draw(rng, n, info), x * rng.uniform(-1, 1, n))

    return both


def bases_and_exponents(rng, n, info):
    """Any base, with an exponent of everyday size, a tiny one, or one that takes the power anywhere in range."""
    x = magnitudes(rng, n, info)
    choices = [rng.uniform(-2, 2, n), signed(below_one)(rng, n, info), rng.uniform(-1, 1, n) * info.maxexp / np.log2(x)]
    return x, np.choose(rng.integers(3, size=n), choices)


def bases_for(y):
    def draw(rng, n, info):
        in_range = 2.0 ** (rng.uniform(-1, 1, n) * (info.maxexp - 1) / max(abs(y - 1), 1))
        return np.where(rng.random(n) < 0.5, in_range, magnitudes(rng, n, info))

    return signed(draw) if y == int(y) else draw


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    f: Callable
    exact: Callable  # the derivative by the first argument, in mpmath
    draw: Callable
    floor: Callable = lambda *args: 0  # near the derivative's own zeros, errors count in ulp of this instead
    skip: Callable = lambda info, *args: False


def swapped(draw):
    return lambda rng, n, info: draw(rng, n, info)[::-1]


def power_is_lost(info, x, y):
    """The power has overflowed, or has lost digits to underflow that a factor `y` or `log(x)` would bring back."""
    return info.smallest_subnormal / 2**24 < abs(x**y) < info.tiny or abs(x**y) > info.max


def second_is_subnormal(info, first, second):
    return abs(second) < info.tiny


def angle_slope(y, x):
    return x / (x * x + y * y)


def fixed_power(y):
    y = float(np.float32(y))
    return Case(
        f"x ** {y:.3g}",
        lambda x: x**y,
        lambda x: y * x ** (mp.mpf(y) - 1),
        bases_for(y),
        skip=lambda info, x: abs(y) > 4 and power_is_lost(info, x, y),
    )


def sinc_slope(x):
    with mp.extraprec(2 * max(0, -int(mp.mag(x)))):
        return (mp.cospi(x) - mp.sincpi(x)) / x


reals = signed(magnitudes)
CASES = [
    Case("square", np.square, lambda x: 2 * x, reals),
    Case("reciprocal", np.reciprocal, lambda x: -1 / x**2, reals),
    Case("sqrt", np.sqrt, lambda x: 0.5 / mp.sqrt(x), magnitudes),
    Case("cbrt", np.cbrt, lambda x: 1 / (3 * mp.cbrt(x * x)), reals),
    Case("divide, with respect to x", np.divide, lambda x, y: 1 / y, pairs(reals)),
    Case(
        "divide, with respect to y", lambda y, x: x / y, lambda y, x: -x / y**2, pairs(reals), skip=second_is_subnormal
    ),
    Case("power, with respect to x", np.power, lambda x, y: y * x ** (y - 1), bases_and_exponents, skip=power_is_lost),
    Case(
        "power, with respect to y",
        lambda y, x: x**y,
        lambda y, x: x**y * mp.log(x),
        swapped(bases_and_exponents),
        skip=lambda info, y, x: power_is_lost(info, x, y),
    ),
    *map(fixed_power, (3, 4, 8, 12, 17, -1, -2, -7, -12, -16, 0.5, 1.5, -0.5, -6.5, 0.3, 1e-9, -0.7)),
    Case("exp", np.exp, mp.exp, signed(exponents)),
    Case("exp2", np.exp2, lambda x: 2**x * mp.ln2, signed(scaled(1.44)), skip=lambda info, x: x >= info.maxexp),
    Case("expm1", np.expm1, mp.exp, signed(exponents)),
    Case("log", np.log, lambda x: 1 / x, magnitudes),
    Case("log2", np.log2, lambda x: 1 / (x * mp.ln2), magnitudes),
    Case("log10", np.log10, lambda x: 1 / (x * mp.ln10), magnitudes),
    Case("log1p", np.log1p, lambda x: 1 / (1 + x), above(-1)),
    Case("logaddexp", np.logaddexp, lambda x, y: 1 / (1 + mp.exp(y - x)), pairs(signed(exponents))),
    Case("logaddexp(0, x)", lambda x: np.logaddexp(0, x), lambda x: 1 / (1 + mp.exp(-x)), signed(exponents)),
    Case("logaddexp2", np.logaddexp2, lambda x, y: 1 / (1 + 2 ** (y - x)), pairs(signed(scaled(1.44)))),
    Case("sin", np.sin, mp.cos, reals),
    Case("cos", np.cos, lambda x: -mp.sin(x), reals),
    Case("tan", np.tan, lambda x: mp.sec(x) ** 2, reals),
    Case("arcsin", np.arcsin, lambda x: 1 / mp.sqrt(1 - x * x), signed(below_one)),
    Case("arccos", np.arccos, lambda x: -1 / mp.sqrt(1 - x * x), signed(below_one)),
    Case("arctan", np.arctan, lambda x: 1 / (1 + x * x), reals),
    Case("arctan2, with respect to y", np.arctan2, angle_slope, pairs(reals), skip=second_is_subnormal),
    Case(
        "arctan2, with respect to x",
        lambda x, y: -np.arctan2(y, x),
        angle_slope,
        pairs(reals),
        skip=second_is_subnormal,
    ),
    Case("hypot", np.hypot, lambda x, y: x / mp.hypot(x, y), pairs(reals)),
    Case("sinh", np.sinh, mp.cosh, signed(exponents)),
    Case("cosh", np.cosh, mp.sinh, signed(exponents)),
    Case("tanh", np.tanh, lambda x: mp.sech(x) ** 2, signed(scaled(0.5))),
    Case("arcsinh", np.arcsinh, lambda x: 1 / mp.hypot(x, 1), reals),
    Case("arccosh", np.arccosh, lambda x: 1 / mp.sqrt(x * x - 1), above(1)),
    Case("arctanh", np.arctanh, lambda x: 1 / (1 - x * x), signed(below_one)),
    Case("deg2rad", np.deg2rad, lambda x: mp.pi / 180, reals),
    Case("rad2deg", np.rad2deg, lambda x: 180 / mp.pi, reals),
    Case("sinc", np.sinc, sinc_slope, reals, floor=lambda x: 0.25 / abs(x) if abs(x) > 1 else 0),
    Case("i0", np.i0, lambda x: mp.besseli(1, x), signed(exponents)),
]


def sample(case, dtype, n):
    """Seeded points, the exact derivative at each as a float and a remainder, and the size of an ulp there."""
    info, rows = np.finfo(dtype), []
    with np.errstate(all="ignore"):
        points = np.atleast_2d(case.draw(np.random.default_rng(0), n, info)).astype(dtype)
    with mp.workprec(120):
        for point in points.T[np.isfinite(points).all(0) & points.all(0)].tolist():
            args = [mp.mpf(x) for x in point]
            exact = case.exact(*args)
            if abs(exact) < info.max * (1 - 16 * info.eps) and not case.skip(info, *args):
                ulp = float(np.spacing(info.dtype.type(max(abs(exact), case.floor(*args)))))
                rows.append([*point, float(exact), float((exact - float(exact)) / ulp), ulp])
    *points, exact, remainder, ulp = np.array(rows).T
    return [x.astype(dtype) for x in points], exact, remainder, ulp


def errors(case, dtype, n):
    """The points, and for each runner the error at each: the worse of the two modes."""
    points, exact, remainder, ulp = sample(case, dtype, n)
    function = case.f  # jit searches all that a closure holds, which through `case` would be much of mpmath

    def both_modes(x, *others):
        def f(x):
            return function(x, *others)

        return np.stack([fad.jvp(f, (x,), (np.ones_like(x),))[1], fad.grad(lambda x: np.sum(f(x)))(x)])

    with np.errstate(all="ignore"):
        slopes = [(fad.jit(both_modes, backend=name) if name else both_modes)(*points) for name in RUNNERS]
        return points, np.abs((np.array(slopes, float) - exact) / ulp - remainder).max(axis=1)


def table(n):
    names = [f"{dtype} {runner or 'uncompiled'}" for dtype in DTYPES for runner in RUNNERS]
    lines = ["| Derivative of | " + " | ".join(names) + " |", "|---" + "|--:" * len(names) + "|"]
    for case in CASES:
        worst = [error for dtype in DTYPES for error in errors(case, dtype, n)[1].max(axis=1)]
        lines.append(f"| `{case.name}` | " + " | ".join(f"{error:.1f}" for error in worst) + " |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    page = pathlib.Path(__file__).parents[2] / "docs" / "reference" / "accuracy.md"
    text = page.read_text(encoding="utf-8")
    page.write_text(text[: text.index("| Derivative of")] + table(20_000), encoding="utf-8")
