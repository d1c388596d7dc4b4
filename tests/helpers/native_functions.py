"""The error of the compiled special and complex functions against mpmath, in units in the last place.

`python -m tests.helpers.native_functions` writes the tables of docs/reference/functions.md from these cases.
"""

import dataclasses
import pathlib
from collections.abc import Callable

import mpmath as mp
import numpy as np
from scipy import special

import fad
from fad.backends import compile_program
from fad.overrides.scipy.special import error_functions, gammas
from tests.helpers.accuracy import below_one, exponents, magnitudes, reals, signed

COLUMNS = (("float64", "llvm"), ("float32", "llvm"), ("float32", "wgpu"))


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    f: Callable
    exact: Callable
    draw: Callable
    bound: float  # in ulp, for both dtypes and both back ends
    floor: Callable = lambda *args: 0  # near the function's zeros, errors count in ulp of this instead


def mixed(*draws):
    def draw(rng, n, info):
        choices = np.array([np.atleast_2d(one(rng, n, info)) for one in draws])
        return choices[rng.integers(len(draws), size=n), :, np.arange(n)].T

    return draw


def uniform(low, high):
    return lambda rng, n, info: rng.uniform(low, high, n)


def near(*points):
    return lambda rng, n, info: (
        rng.choice(points, n) + signed(lambda *_: 2.0 ** rng.uniform(-info.nmant, 0, n))(rng, n, info)
    )


def both(first, second):
    return lambda rng, n, info: np.vstack([first(rng, n, info), second(rng, n, info)])


def until_underflow(rng, n, info):
    return rng.uniform(-1, 1, n) * np.sqrt(1.5 * (info.nmant - info.minexp))


def scaled_erfc(x):
    """mpmath's `erfc` fails for huge arguments, where two terms of the asymptotic series are enough."""
    if abs(x) > 1e10:
        return (1 - 0.5 / x**2) / x / mp.sqrt(mp.pi) if x > 0 else mp.inf
    with mp.extraprec(80):
        return mp.exp(x * x) * mp.erfc(x)


def erfc(x):
    return mp.erfc(max(min(x, 100), -100))


def log_ndtr(x):
    if x < -1:
        return mp.log(scaled_erfc(-x / mp.sqrt(2)) / 2) - x * x / 2
    return mp.log1p(-erfc(x / mp.sqrt(2)) / 2)


def hazard(x):
    return mp.sqrt(2 / mp.pi) / scaled_erfc(x / mp.sqrt(2))


def hazard_excess(x):
    with mp.extraprec(80):
        return 1 / x if x > 1e10 else hazard(x) - x


def polygamma(n, x):
    if x > 0:
        return mp.psi(n, x)
    cot, pi = mp.cospi(x) / mp.sinpi(x), mp.pi  # mpmath would take |x| steps
    derivative = [cot, -(1 + cot**2), 2 * cot * (1 + cot**2), -2 * (1 + cot**2) * (1 + 3 * cot**2)]
    derivative.append(8 * cot * (1 + cot**2) * (2 + 3 * cot**2))
    return (-1) ** n * mp.psi(n, 1 - x) - pi ** (n + 1) * derivative[n]


def with_room_to_cancel(f):
    def exact(a, b):
        with mp.extraprec(abs(int(mp.mag(a) - mp.mag(b))) + 20):
            return f(a, b)

    return exact


def log_gamma(x):
    return mp.loggamma(x).real


def of_order(n):
    return Function(
        f"polygamma({n}, x)",
        lambda x: gammas._nth_psi(n, x),
        lambda x: polygamma(n, x),
        gamma_arguments,
        bound=6 + 6 * n,
        floor=lambda x: 10 ** (n - 1) if x < 0 else 0,
    )


def modified_bessel(n, scaled):
    name = f"i{n}" + "e" * scaled
    draw = mixed(reals if scaled else signed(exponents), uniform(-12, 12))
    return Function(name, getattr(special, name), lambda x: mp.besseli(n, x) / mp.exp(abs(x) * scaled), draw, 8)


normal_arguments = mixed(reals, uniform(-6, 6), until_underflow)
positive = mixed(magnitudes, uniform(0, 12))
gamma_arguments = mixed(reals, uniform(-12, 12), near(1, 2, 1.4616321449683622, 8, -1, -5))
SPECIAL = [
    Function("erf", special.erf, lambda x: mp.erf(max(min(x, 100), -100)), normal_arguments, 2),
    Function("erfc", special.erfc, erfc, normal_arguments, 5),
    Function("erfcx", special.erfcx, scaled_erfc, normal_arguments, 5),
    Function("ndtr", special.ndtr, lambda x: erfc(-x / mp.sqrt(2)) / 2, normal_arguments, 6),
    Function("log_ndtr", special.log_ndtr, log_ndtr, normal_arguments, 6),
    Function("the slope of log_ndtr", lambda x: error_functions.hazard(-x), lambda x: hazard(-x), normal_arguments, 6),
    Function("the excess of the normal hazard over x", error_functions._excess, hazard_excess, normal_arguments, 6),
    Function("gammaln", special.gammaln, log_gamma, gamma_arguments, 8, lambda x: 4 + mp.log(1 - x) if x < 0 else 0),
    Function(
        "digamma",
        special.digamma,
        lambda x: polygamma(0, x),
        gamma_arguments,
        8,
        lambda x: 2 + mp.log(1 - x) if x < 0 else 0,
    ),
    *map(of_order, range(1, 5)),
    Function(
        "betaln",
        special.betaln,
        with_room_to_cancel(lambda a, b: log_gamma(a) + log_gamma(b) - log_gamma(a + b)),
        mixed(both(positive, positive), both(uniform(-30, 30), uniform(-30, 30))),
        12,
        lambda a, b: 2 if min(a, b) > 0 else 16,
    ),
    Function(
        "the slope of betaln",
        gammas._digamma_rise,
        with_room_to_cancel(lambda a, b: mp.psi(0, a + b) - mp.psi(0, a)),
        both(positive, positive),
        6,
    ),
    Function(
        "expit", special.expit, lambda x: 1 / (1 + mp.exp(-max(min(x, 1e4), -1e4))), mixed(reals, uniform(-750, 50)), 4
    ),
    Function("log_expit", special.log_expit, lambda x: min(x, 0) - mp.log1p(mp.exp(-min(abs(x), 1e4))), reals, 4),
    Function(
        "logit", special.logit, lambda x: mp.log(x / (1 - x)), mixed(below_one, lambda *a: 0.5 + near(0)(*a) / 2), 4
    ),
    Function("xlogy", special.xlogy, lambda x, y: x * mp.log(y), both(reals, magnitudes), 3),
    Function("xlog1py", special.xlog1py, lambda x, y: x * mp.log1p(y), both(reals, magnitudes), 5),
    Function("entr", special.entr, lambda x: -x * mp.log(x), magnitudes, 3),
    Function("rel_entr", special.rel_entr, lambda x, y: x * mp.log(x / y), both(magnitudes, magnitudes), 4),
    *(modified_bessel(n, scaled) for scaled in (True, False) for n in range(2)),
    Function("hypot", np.hypot, mp.hypot, both(reals, reals), 3),
    Function("arctan2", np.arctan2, mp.atan2, both(reals, reals), 4),
]


def complex_numbers(real, imaginary):
    def draw(rng, n, info):
        return real(rng, n, info) + 1j * imaginary(rng, n, info)

    return draw


def near_the_circle(rng, n, info):
    return np.exp(1j * np.pi * rng.uniform(-1, 1, n) ** 9) * near(1)(rng, n, info) * rng.choice([1, -1, 1j, -1j], n)


def until_overflow(rng, n, info):
    return rng.uniform(-1, 1, n) * rng.choice([1, 10, 0.75 * info.maxexp], n)


def elementary(name, draw, bound, exact=None):
    exact = exact or getattr(mp, name.replace("arc", "a"))

    def precisely(z):
        """mpmath keeps a fixed number of bits of the modulus, and the parts may differ greatly in size."""
        with mp.extraprec(2 * (abs(int(mp.mag(z.real))) + abs(int(mp.mag(z.imag))))):
            return exact(z)

    return Function(name, getattr(np, name), precisely, draw, bound)


plane = mixed(complex_numbers(reals, reals), near_the_circle)
strip = mixed(complex_numbers(until_overflow, reals), complex_numbers(signed(below_one), signed(below_one)))
COMPLEX = [
    elementary("absolute", plane, 3, abs),
    elementary("sqrt", plane, 4),
    *(elementary(name, strip, 6) for name in ("exp", "sinh", "cosh")),
    elementary("tanh", strip, 10),
    *(elementary(name, lambda *a: 1j * strip(*a), bound) for name, bound in (("sin", 6), ("cos", 6), ("tan", 10))),
    *(elementary(name, plane, 5) for name in ("log", "log10")),
    *(elementary(name, plane, 8) for name in ("arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh")),
]


def sample(function, dtype, n, normal=False):
    """Seeded points and the exact result at each. With `normal`, without any subnormal number, as a GPU drops them."""
    info, points, results = np.finfo(dtype), [], []
    with np.errstate(all="ignore"):
        drawn = np.atleast_2d(function.draw(np.random.default_rng(0), n, info))
        drawn = drawn.astype(np.promote_types(dtype, np.complex64) if drawn.dtype.kind == "c" else dtype)
    sizes = np.abs(np.vstack([drawn.real, drawn.imag]) if drawn.dtype.kind == "c" else drawn)
    smallest = info.tiny / info.eps if normal else info.smallest_subnormal
    for point in drawn.T[(np.isfinite(sizes) & (sizes >= smallest)).all(0)].tolist():
        if any(type(x) is float and x < 0 and x.is_integer() for x in point) and "gamma" in function.name:
            continue  # a pole
        args = list(map(mp.mpmathify, point))
        with mp.workprec(120):
            exact = function.exact(*args)
        parts = [exact.real, exact.imag] if isinstance(exact, mp.mpc) else [exact]
        if all((smallest if normal else 0) <= abs(x) < info.max * (1 - 32 * info.eps) for x in parts):
            points.append(point)
            results.append([(x, max(abs(x), function.floor(*args))) for x in parts])
    return list(np.array(points, drawn.dtype).T.copy()), results


def errors(function, dtype, backend, n):
    """The points, and the error at each: for a complex result, that of the worse part."""
    points, results = sample(function, dtype, n, normal=backend == "wgpu")
    f = function.f  # jit searches all that a closure holds, which through `function` would be much of mpmath
    (got,) = compile_program(fad.make_program(lambda *args: f(*args))(*points), backend)(*points)
    kind = np.dtype(dtype).type
    with mp.workprec(120):
        return points, np.array(
            [
                np.max(
                    [
                        float(abs(x - exact) / float(np.spacing(kind(size))))
                        for x, (exact, size) in zip((z.real, z.imag), parts)
                    ]
                )
                for z, parts in zip(got.tolist(), results)
            ]
        )


def table(heading, functions, n):
    lines = [f"| {heading} | Bound | " + " | ".join(map(" ".join, COLUMNS)) + " |", "|---" + "|--:" * 4 + "|"]
    for function in functions:
        worst = [errors(function, dtype, backend, n)[1].max() for dtype, backend in COLUMNS]
        name = function.name if " of " in function.name else f"`{function.name}`"
        lines.append(f"| {name} | {function.bound} | " + " | ".join(f"{error:.1f}" for error in worst) + " |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    page = pathlib.Path(__file__).parents[2] / "docs" / "reference" / "functions.md"
    text = page.read_text(encoding="utf-8")
    tables = table("Real function", SPECIAL, 5000), table("Complex function", COMPLEX, 5000)
    page.write_text(text[: text.index("| Real function")] + "\n".join(tables), encoding="utf-8")
