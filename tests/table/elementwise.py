"""The elementwise functions beyond the basic ones."""

import numpy as np

from tests.table import Sample, positive, real, row

INSIDE = Sample((4,), -0.9, 0.9)
MASK = np.array([True, False, True, True])
GAPS = np.array([0, np.nan, np.inf, -np.inf], np.float32)


def clip_with_keywords(x, high):
    into = x * high
    np.clip(x, -0.5, high, out=into, where=MASK)
    floor = x * high
    np.clip(floor, 0.1, None, out=floor)
    return into, floor, np.clip(x, None, high, dtype=float), np.ones(4, x.dtype).clip(x, high)


def nan_to_num(x, fill):
    changed = x + GAPS
    np.nan_to_num(changed, copy=False, nan=1.0, posinf=2.0, neginf=-3.0)
    return changed, np.nan_to_num(x * fill + GAPS, nan=fill, posinf=2 * fill, neginf=0), np.nan_to_num(x[0])


@np.errstate(invalid="ignore")
def predicates(x, y):
    tests = np.isreal, np.iscomplex, np.isposinf, np.isneginf, np.isnan, np.isinf, np.isfinite, np.signbit
    pairs = [(x, y), (x, x), (x[None], x), (x + GAPS, x + GAPS)]
    return (
        [test(x + GAPS) for test in tests],
        [test(*pair) for test in (np.isclose, np.allclose, np.array_equal, np.array_equiv) for pair in pairs],
        [np.isclose(x, y, 0.5, atol=0.7), np.allclose(*pairs[3], equal_nan=True), np.array_equal(*pairs[3], True)],
    )


ROWS = [
    *[row(f.__name__, f, INSIDE, complex=True) for f in (np.arcsin, np.arccos, np.arctanh, np.tan)],
    *[row(f.__name__, f, real(4), complex=True) for f in (np.arctan, np.arcsinh, np.sinh, np.cosh, np.exp2, np.expm1)],
    *[row(f.__name__, f, positive(4), complex=True) for f in (np.log2, np.log10, np.reciprocal)],
    *[row(f.__name__, f, real(4)) for f in (np.cbrt, np.fabs, np.modf, np.frexp, np.floor, np.ceil, np.rint)],
    *[row(f.__name__, f, real(2, 1), real(3)) for f in (np.hypot, np.arctan2, np.logaddexp2, np.copysign)],
    *[row(f.__name__, f, real(4), positive(4)) for f in (np.fmod, np.remainder, np.floor_divide, np.divmod)],
    *[
        row(f.__name__, lambda x, y, f=f: f(np.where(MASK, x, np.nan), y), real(4), real(2, 1))
        for f in (np.fmax, np.fmin)
    ],
    row("arccosh", np.arccosh, Sample((4,), 1.2, 4), complex=True),
    row("deg2rad", lambda x: (np.deg2rad(x), np.radians(x)), real(3)),
    row("rad2deg", lambda x: (np.rad2deg(x), np.degrees(x)), real(3)),
    row("float_power", np.float_power, positive(3), real(3), complex=True),
    row("heaviside", lambda x, y: np.heaviside(x * MASK, y), real(4), real(4)),
    row("ldexp", lambda x, n: (np.ldexp(x, n), np.ldexp(x, -2)), real(3), np.array([-1, 0, 3])),
    row("nextafter", np.nextafter, real(3), real(3)),
    row("spacing", np.spacing, real(3)),
    row("trunc", lambda x: (np.trunc(x), np.fix(x)), real(3)),
    row("round, of a Python float", lambda x: x * round(float(x[0]), 2), real(3)),
    row("round", lambda x: (np.round(x), np.around(x, 1), (30 * x).round(-1)), real(3), complex=True),
    *[
        row(f"emath.{name}", lambda x, f=name: getattr(np.emath, f)(x - [0, 4, 0]), positive(3), complex=True)
        for name in ("sqrt", "log", "log2", "log10", "arcsin", "arccos", "arctanh")
    ],
    row("sinc", np.sinc, real(2, 3), complex=True),
    row("i0", np.i0, real(2, 3)),
    row("angle", lambda z: (np.angle(z), np.angle(z * (1 + 2j), deg=True)), real(3), complex=True),
    row("real_if_close", lambda x: (np.real_if_close(x + 0j), np.real_if_close(1j * x)), real(3), dynamic=True),
    row("nan_to_num", nan_to_num, real(4), real()),
    row("nan_to_num, complex", lambda z: np.nan_to_num(z + GAPS, posinf=1, neginf=2), real(4), complex=True),
    row("clip, keywords", clip_with_keywords, real(4), positive()),
    row("isclose", predicates, real(4), real(4)),
    row(
        "gcd",
        lambda x, n: (x * np.gcd(n, 6), np.lcm(n, 4), np.bitwise_count(n), np.round(n, -1)),
        real(3),
        np.array([4, 9, 25]),
    ),
]
