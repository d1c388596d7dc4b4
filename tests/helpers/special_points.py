"""Realistic code at points that it treats specially, and at points that only look special.

Each function takes one array. `SPECIAL` and `QUIET` hold it with its point and the order of the derivative.
"""

import math

import numpy as np
from scipy import linalg, signal, special, stats

import fad

SPECIAL, QUIET = {}, {}
RNG = np.random.default_rng(0)
DATA, LABELS = RNG.normal(size=(12, 3)), (RNG.random(12) < 0.5) * 1.0
P = np.array([1.0, 2.0, 3.0])


def _register(table):
    def at(*x, order=1):
        def register(f):
            table[f.__name__] = f, np.array(x, float), order
            return f

        return register

    return at


special_at, quiet_at = _register(SPECIAL), _register(QUIET)


@special_at(0.0, 100.0)
def annuity(x):
    rate, payment = x
    return payment * 10 if rate == 0 else payment * (1 - (1 + rate) ** -10) / rate


@special_at(0.0, 2.0)
def truthiness(x):
    return np.exp(x[0]) * x[1] if x[0] else x[1]


@special_at(0.0, 2.5)
def box_cox(x):
    return math.log(x[1]) if abs(x[0]) < 1e-8 else (x[1] ** x[0] - 1) / x[0]


@special_at(1.0, 2.0)
def isoelastic_utility(x):
    return math.log(x[1]) if math.isclose(x[0], 1) else (x[1] ** (1 - x[0]) - 1) / (1 - x[0])


@special_at(90.0, 2.0)
def right_angled_cell(x):
    return x[1] * (0.0 if np.isclose(x[0], 90) else np.cos(np.radians(x[0]))) + x[1]


@special_at(1.0, 0.0, 0.0, 1.0)
def identity_transform(x):
    matrix = x.reshape(2, 2)
    return np.sum(P[:2] if np.allclose(matrix, np.eye(2)) else matrix @ P[:2])


@special_at(0.0, 0.0, 0.0)
def squared_angle(w):
    return P[0] if w @ w < 1e-20 else (P + np.cross(w, P))[0]


@special_at(0.0, 0.0, 0.0)
def no_offset(x):
    return np.sum(np.sin(P + x) if np.any(x) else np.sin(P))


@special_at(0.0, 0.3)
def between_tolerances(x):
    return x[1] if -1e-10 < x[0] < 1e-10 else x[1] * math.expm1(x[0]) / x[0]


@special_at(0.0, 0.3)
def three_way_sign(x):
    if x[0] > 0:
        return np.sqrt(1 + x[0]) + x[1]
    if x[0] < 0:
        return np.sqrt(1 - abs(x[0])) + x[1]
    return 1 + x[1]


@special_at(0.5, 0.0, 2.0)
def skipped_zero_weights(w):
    return np.sum(w[w != 0] * P[w != 0])


@special_at(0.0, 1.0)
def masked_assignment(x):
    out, mask = np.ones_like(x), np.abs(x) > 1e-12
    out[mask] = np.expm1(x[mask]) / x[mask]
    return out.sum()


@special_at(0.0, 1.0)
def divide_where(x):
    return np.divide(np.expm1(x), x, out=np.ones_like(x), where=x != 0).sum()


@special_at(0.0, 1.0)
def arithmetic_mask(x):
    zero = x == 0
    return np.sum(np.expm1(x) / (x + zero) + zero)


@special_at(2.0, 2.0)
def log_mean_temperature(t):
    same = np.isclose(t[0], t[1])
    return np.where(same, t[0], (t[0] - t[1]) / np.where(same, 1.0, np.log(t[0] / t[1])))


@special_at(0.0, 0.0, 0.0)
def clamped_norm(w):
    angle = np.linalg.norm(w)
    return np.sin(angle) * (w @ P) / np.maximum(angle, 1e-12)


@special_at(0.0, 0.0)
def stable_sigmoid(z):
    e = np.exp(-np.abs(z))
    return np.sum(np.where(z >= 0, 1 / (1 + e), e / (1 + e)))


@special_at(0.0)
def scalar_sigmoid(x):
    z = x[0]
    e = math.exp(-abs(z))
    return 1 / (1 + e) if z >= 0 else e / (1 + e)


@special_at(0.0)
def scalar_softplus(x):
    z = x[0]
    return max(z, 0) + math.log1p(math.exp(-abs(z)))


@special_at(0.0, 0.0, 0.0)
def logistic_lasso(w):
    z = DATA @ w
    return np.mean(np.clip(z, 0, None) - z * LABELS + np.log1p(np.exp(-np.abs(z)))) + 0.1 * np.abs(w).sum()


@special_at(0.0, 1.0)
def symlog(x):
    return np.sum(np.sign(x) * np.log1p(np.abs(x)))


@special_at(0.0, 1.0)
def odd_by_copysign(x):
    return np.sum(np.copysign(np.tanh(np.abs(x)), x))


@special_at(2.0)
def bisection_to_a_tolerance(a):
    low, high = 0.0, 4.0
    while high - low > 1e-8:
        middle = (low + high) / 2
        low, high = (low, middle) if middle * middle - a[0] > 0 else (middle, high)
    return low


@special_at(2.0, 3.0)
def bisection_by_where(a):
    low, high = np.zeros(2), np.full(2, 4.0)
    for _ in range(45):
        middle = (low + high) / 2
        below = middle**2 < a
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low.sum()


@special_at(2.0)
def bisection_in_a_loop(a):
    def halve(_, ends):
        middle = (ends[0] + ends[1]) / 2
        return np.where(middle**2 < a[0], middle, ends[0]), np.where(middle**2 < a[0], ends[1], middle)

    return fad.fori_loop(0, 45, halve, (0.0, 4.0))[0]


@special_at(4.0)
def warm_start(a):
    x = 2.0
    while abs(x * x - a[0]) > 1e-12:
        x = (x + a[0] / x) / 2
    return x


@special_at(0.3, 1.7)
def fine_rounding(x):
    return np.sum(np.round(x, 10) ** 2)


@special_at(0.3)
def fixed_point_number(x):
    return int(x[0] * 1e9) / 1e9


@special_at(0.0, 1.0)
def short_cut_in_scan(x):
    def step(total, t):
        safe = np.where(x[0] == 0, 1.0, x[0])
        return total + x[1] * np.where(x[0] == 0, t, np.expm1(safe * t) / safe), None

    return fad.scan(step, 0.0, P)[0]


@special_at(0.0, 1.0)
def short_cut_by_cond(x):
    return fad.cond(x[0] == 0, lambda: x[1], lambda: x[1] * np.expm1(x[0]) / x[0])


@special_at(1.0, 0.0)
def short_cut_under_vmap(x):
    return fad.vmap(lambda r: np.where(r == 0, 1.0, np.expm1(r) / np.where(r == 0, 1.0, r)))(x).sum()


@special_at(0.0, 1.0)
def short_cut_in_checkpoint(x):
    return fad.checkpoint(lambda x: x[1] if x[0] == 0 else x[1] * np.exp(x[0]))(x)


@quiet_at(0.0, 0.0, 0.0)
def no_input_to_a_system(u):
    return signal.lsim(([1.0], [1.0, 1.0]), u, np.arange(3.0))[1].sum()


@special_at(1.0, 2.0)
def list_equality(x):
    return 5.0 if list(x) == [1.0, 2.0] else np.sum(x**2)


@special_at(0.5, 1.0, order=2)
def matern(x):
    r = math.sqrt(5) * np.abs(x[0] - 0.5) / x[1]
    return (1 + r + r**2 / 3) * np.exp(-r)


@special_at(0.0, 0.0, order=2)
def huber_by_minimum(r):
    inner = np.minimum(np.abs(r), 1.0)
    return np.sum(0.5 * inner * inner + (np.abs(r) - inner))


@special_at(0.0, 0.0, order=2)
def radial_by_hypot(x):
    return np.cos(np.hypot(x[0], x[1]))


@special_at(0.0, 0.0, order=2)
def radial_by_scipys_norm(x):
    return np.cosh(linalg.norm(x))


@special_at(0.0, 1.0, order=2)
def curvature_of_a_sinc(x):
    return np.sum(np.where(x == 0, 1.0, np.sin(x) / np.where(x == 0, 1.0, x)))


@special_at(0.0, 1.0, order=2)
def curvature_of_softplus(z):
    return np.sum(np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))))


@quiet_at(0.0, 1.0)
def slope_of_a_sinc(x):
    return np.sum(np.where(x == 0, 1.0, np.sin(x) / np.where(x == 0, 1.0, x)))


@quiet_at(0.0, 1.0)
def taylor_fallback_by_where(x):
    small = np.abs(x) < 1e-6
    return np.sum(np.where(small, 1 + x / 2, np.expm1(x) / np.where(small, 1.0, x)))


@quiet_at(0.0, 0.0, 0.0)
def cross_entropy_by_maximum(w):
    z = DATA @ w
    return np.mean(np.maximum(z, 0) - z * LABELS + np.log1p(np.exp(-np.abs(z))))


@quiet_at(0.0, 0.0, 0.0)
def leaky_network_at_zero(w):
    z = DATA @ w
    return np.sum(np.where(z > 0, z, 0.1 * z) * (LABELS - 0.5))


@quiet_at(0.0, 0.0, 0.0)
def elu_at_zero(x):
    return np.sum(np.where(x > 0, x, np.expm1(x)))


@quiet_at(0.0, 1.0, 0.5)
def clip_on_its_bounds(x):
    return np.sum(np.clip(x, 0, 1) * P)


@quiet_at(0.0, 0.0, 0.0, 0.0, 0.0)
def ramps_in_a_loop(x):
    return sum(v * v + v if v >= 0 else 2 * v for v in x)


@quiet_at(0.0, 0.0, 0.0)
def fast_path_if_nonnegative(x):
    return np.sum(x * P) if np.all(x >= 0) else np.sum(np.maximum(x, 0) * P)


@quiet_at(0.0, 1.0, 2.0)
def not_all_zero(x):
    return 0.0 if np.all(x == 0) else np.sum(np.sin(x))


@quiet_at(0.2, 0.3, 0.5)
def checked_probabilities(p):
    assert np.isclose(p.sum(), 1, rtol=1e-9)
    if not abs(np.sum(p) - 1) < 1e-9:
        raise ValueError("the probabilities must sum to 1")
    return -np.sum(p * np.log(p))


@quiet_at(0.0, 1.0, 0.0)
def counted_zeros(w):
    note = f"{np.sum(w == 0) / 3}"
    return np.sum((w - P) ** 2) + 0 * len(note)


@quiet_at(0.3, 1.1)
def kepler(x):
    anomaly = x[1]
    while abs(anomaly - x[0] * np.sin(anomaly) - x[1]) > 1e-13:
        anomaly = anomaly - (anomaly - x[0] * np.sin(anomaly) - x[1]) / (1 - x[0] * np.cos(anomaly))
    return anomaly


@quiet_at(0.7)
def iteration_until_nothing_changes(a):
    x, last = 1.0, 0.0
    for _ in range(20):
        x, last = (x + a[0] / x) / 2, x
        if x == last:
            break
    return x


@quiet_at(0.8)
def series_until_small(x):
    total, term, n = 1.0, 1.0, 0
    while abs(term) > 1e-15:
        n += 1
        term = term * x[0] / n
        total = total + term
    return total


@quiet_at(0.0, 1.0, 2.0, 3.0, 1.0, 5.0)
def coulomb_without_self(x):
    points = x.reshape(3, 2)
    squares = np.sum((points[:, None] - points[None]) ** 2, axis=-1)
    return np.sum(1 / np.sqrt(squares[squares > 0]))


@quiet_at(1.0, 2.0)
def padded_with_zeros(x):
    rows = x[0] * np.array([0.0, 1.0, 2.0]) * x[1]
    return sum(np.log(v) for v in rows if v != 0)


@quiet_at(3.0, 4.0)
def unit_vector_check(x):
    unit = x / np.linalg.norm(x)
    return unit[0] if np.isclose(np.linalg.norm(unit), 1) else 0.0


@quiet_at(1.0, 1.0, 1.0)
def tied_python_max(x):
    return max(x[0], x[1], x[2]) + np.max(x) + np.sort(x)[0]


@quiet_at(2.0, 0.5)
def table_on_a_knot(x):
    i = int(x[0])
    return (1 + i - x[0]) * P[i - 1] + (x[0] - i) * P[i] + np.floor(x[0]) + np.round(x[1], 2)


@quiet_at(0.0, 0.0, 0.0)
def soft_threshold(x):
    return np.sum(np.sign(x) * np.maximum(np.abs(x) - 0.1, 0)) + np.sum(np.sign(x)) + np.abs(x).sum()


@quiet_at(0.0, 1.0)
def guarded_reciprocal(x):
    return np.sum(np.where(x == 0, 0.0, 1 / np.where(x == 0, 1.0, x)))


@quiet_at(0.0, 0.5, 1.0)
def scipys_own_cases(x):
    return np.sum(special.exprel(x) + np.sinc(x) + special.expit(x) + stats.norm.cdf(x) + np.logaddexp(x, 0))


@fad.custom_jvp
def _relative_growth(r):
    return 1.0 + 0 * r if r == 0 else np.expm1(r) / r


_relative_growth.defjvp(lambda r, dr: (_relative_growth(r[0]), (0.5 if r[0] == 0 else np.nan) * dr[0]))


@quiet_at(0.0)
def short_cut_with_a_rule(x):
    return _relative_growth(x[0])


@quiet_at(0.0)
def short_cut_on_a_stopped_value(x):
    return 1 + x[0] / 2 if fad.stop_gradient(x[0]) == 0 else np.expm1(x[0]) / x[0]


@quiet_at(0.0, 1.0)
def straight_through(x):
    return np.sum(x + fad.stop_gradient(np.where(x == 0, 0.0, np.round(x)) - x))


@quiet_at(0.37, 1.3)
def many_thresholds(x):
    return sum(x[1] * (t - x[0]) if t > x[0] else 0.0 for t in np.random.default_rng(1).random(300))


@quiet_at(0.0, 0.0, order=2)
def curvature_of_a_lasso(w):
    return np.abs(w).sum() + np.sum((w - 1) ** 2) + np.sum(np.maximum(w, 0) ** 2)


@quiet_at(0.0, 0.0, order=2)
def curvature_of_a_squared_norm(w):
    return np.exp(-(np.linalg.norm(w) ** 2)) + np.sum(np.abs(w) ** 3)


@quiet_at(0.0, 0.0, order=2)
def huber_by_where(r):
    return np.sum(np.where(np.abs(r) <= 1, 0.5 * r * r, np.abs(r) - 0.5))


@quiet_at(0.0, 0.0, 0.0)
def zeros_that_are_only_reported(x):
    if np.any(x == 0):
        print("a parameter is 0")
    return np.sum(np.exp(x))


@quiet_at(0.0, 0.0)
def clamped_direction(w):
    return np.sum(w / np.maximum(np.linalg.norm(w), 1e-12)) + np.sum(np.log(np.clip(w, 1e-12, 1)))


@quiet_at(2460000.5, 1.0)
def time_of_day(x):
    return np.sin(x[0] - np.floor(x[0])) * x[1]


@special_at(1e6, 2.0)
def relative_tolerance(x):
    return x[1] if abs(x[0] - 1e6) <= 1e-8 * abs(x[0]) else x[1] * x[0] / 1e6


@special_at(*np.linspace(0, 1, 200))
def one_zero_among_many(x):
    is_large = np.abs(x) > 1e-10
    return np.sum(np.where(is_large, np.expm1(x) / np.where(is_large, x, 1), 1.0))
