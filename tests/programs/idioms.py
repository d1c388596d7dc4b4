"""Programs from further fields, in the styles that are usual there: classes, tables, generators and scratch arrays.

Each maps one float64 array to a scalar, and is smooth at the point that it is listed with.
"""

import cmath
import collections
import contextlib
import copy
import dataclasses
import functools
import itertools
import logging
import math
import operator
import statistics
from math import exp, sqrt
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.integrate
import scipy.signal
import scipy.sparse.linalg
from numpy import array, zeros
from scipy import linalg, sparse, special, stats
from scipy.spatial.distance import cdist, pdist

rng = np.random.default_rng(7)
log = logging.getLogger(__name__)
PROGRAMS = {}


def at(*point):
    def register(f):
        PROGRAMS[f.__name__] = f, np.array(point, dtype=float).ravel()
        return f

    return register


@dataclasses.dataclass
class Epidemic:
    beta: float
    gamma: float
    state: np.ndarray = dataclasses.field(default_factory=lambda: np.array([0.99, 0.01, 0.0]))

    def __post_init__(self):
        self.beta, self.gamma = float(self.beta), float(self.gamma)

    @property
    def flows(self):
        s, i, _ = self.state
        return np.array([-self.beta * s * i, self.beta * s * i - self.gamma * i, self.gamma * i])

    def days(self, n):
        for _ in range(n):
            self.state += self.flows
            yield self.state[1]


@at(0.5, 0.15)
def epidemic(x):
    cases = list(Epidemic(*x).days(15))
    return np.sum((np.array(cases) - 0.1) ** 2) + np.max(cases)


class Quaternion:
    def __init__(self, *parts):
        self.q = np.asarray(parts, dtype=np.float64)

    def __mul__(self, other):
        (a, b, c, d), (e, f, g, h) = self.q, other.q
        return Quaternion(
            a * e - b * f - c * g - d * h,
            a * f + b * e + c * h - d * g,
            a * g - b * h + c * e + d * f,
            a * h + b * g - c * f + d * e,
        )

    def __invert__(self):
        return Quaternion(self.q[0], *-self.q[1:])

    def __abs__(self):
        return math.sqrt(self.q @ self.q)

    @classmethod
    def about(cls, axis, angle):
        return cls(math.cos(angle / 2), *(math.sin(angle / 2) * np.eye(3)[axis]))


@at(0.3, -0.5, 0.8)
def spacecraft_attitude(x):
    attitude = functools.reduce(operator.mul, itertools.starmap(Quaternion.about, enumerate(x)))
    pointing = attitude * Quaternion(0, 1, 2, 3) * ~attitude
    return pointing.q[1] / abs(pointing)


@at(0.3, 1.4, 0.6)
def radial_velocity(x):
    eccentricity, period, phase = map(float, x)
    residuals = []
    for t, seen in [(0.1, 0.5), (0.4, -0.3), (0.9, 0.2)]:
        mean = (2 * math.pi * t / period + phase) % math.tau
        anomaly = mean
        for _ in range(6):
            anomaly -= (anomaly - eccentricity * math.sin(anomaly) - mean) / (1 - eccentricity * math.cos(anomaly))
        true = 2 * math.atan2(
            sqrt(1 + eccentricity) * math.sin(anomaly / 2), sqrt(1 - eccentricity) * math.cos(anomaly / 2)
        )
        log.debug("t=%.1f anomaly=%.3f", t, true)
        residuals.append(math.cos(true) + eccentricity - seen)
    return math.fsum(r * r for r in residuals)


@at(0.11, 0.07, 0.13)
def thin_film(x):
    total = np.identity(2, dtype=complex)
    for index, thickness in zip([1.38, 2.1 + 0.01j, 1.7], x):
        delta = 2 * cmath.pi * index * thickness / 0.55
        total = total @ [
            [cmath.cos(delta), 1j * cmath.sin(delta) / index],
            [1j * index * cmath.sin(delta), cmath.cos(delta)],
        ]
    b, c = total.dot([1, 1.52])
    return abs((b - c) / (b + c)) ** 2


def _stamp(matrix, a, b, admittance):
    for i, j, sign in [(a, a, 1), (b, b, 1), (a, b, -1), (b, a, -1)]:
        if i and j:
            matrix[i - 1][j - 1] += sign * admittance


@at(1.0, 2.0, 0.5, 1.5)
def ac_circuit(x):
    gains = {}
    for omega in (0.5, 2.0):
        matrix = zeros((3, 3), complex)
        _stamp(matrix, 1, 2, 1 / x[0])
        _stamp(matrix, 2, 3, 1 / complex(x[1], omega))
        _stamp(matrix, 2, 0, 1j * omega * x[2])
        _stamp(matrix, 3, 0, 1 / x[3])
        gains[omega] = 20 * np.log10(np.abs(linalg.solve(matrix, [1, 0, 0])[-1]))
    return np.std(list(gains.values()))


REACTIONS = [({"A": 1, "B": 1}, {"C": 1}), ({"C": 2}, {"A": 1, "D": 1})]


@at(0.4, 1.1, 350.0)
def chemical_kinetics(x):
    *factors, temperature = x.tolist()
    amounts = {"A": 1.0, "B": 0.8, "C": 0.0, "D": 0.0}
    for _ in range(8):
        change = collections.defaultdict(float)
        for factor, (used, made) in zip(factors, REACTIONS):
            rate = factor * exp(-300 / temperature) * math.prod(amounts[s] ** n for s, n in used.items())
            for species in amounts:
                change[species] += rate * (made.get(species, 0) - used.get(species, 0))
        amounts = {species: amount + 0.3 * change[species] for species, amount in amounts.items()}
    return amounts["D"] / sum(amounts.values())


TRIAL = pd.DataFrame({"time": rng.exponential(2, 12), "event": rng.random(12) < 0.7, "age": rng.normal(size=12)})
TRIAL["dose"] = rng.random(12)


@at(0.3, -0.6)
def cox_survival(x):
    table = TRIAL.sort_values("time", ascending=False)
    risk = table[["age", "dose"]].to_numpy().dot(x) + 0.1 * table["age"] * x[0] ** 2
    return -np.sum((risk - np.log(np.cumsum(np.exp(risk))))[table.event.values])


SYMBOLS = rng.integers(0, 3, 10)


@at(rng.normal(size=10))
def hidden_markov(x):
    transition = special.softmax(x[:4].reshape(2, 2), axis=1)
    emission = special.log_softmax(x[4:].reshape(2, 3), axis=1)
    alpha = np.full((len(SYMBOLS), 2), -np.inf)
    alpha[0] = np.log([0.5, 0.5]) + emission[:, SYMBOLS[0]]
    for t, symbol in enumerate(SYMBOLS[1:], start=1):
        for j in range(2):
            alpha[t, j] = special.logsumexp(alpha[t - 1] + np.log(transition[:, j])) + emission[j, symbol]
    return -np.logaddexp.reduce(alpha[-1])


RETURNS = rng.normal(size=20)


@at(0.1, 0.15, 0.7, 6.0)
def garch(x):
    omega, alpha, beta, df = x
    variance = np.repeat(RETURNS.var(), len(RETURNS))
    for t in range(1, len(RETURNS)):
        variance[t] = omega + alpha * RETURNS[t - 1] ** 2 + beta * variance[t - 1]
    return -stats.t(df, scale=np.sqrt(variance)).logpdf(RETURNS).sum()


class Dense:
    def __init__(self, weights, activation=np.tanh):
        self.weights, self.activation = np.array(weights), activation
        self.bias = 0.1 * np.ones(len(weights))

    def __call__(self, inputs):
        out = np.empty((len(inputs), len(self.bias)))
        np.dot(inputs, self.weights.T, out=out)
        out += self.bias
        return self.activation(out)


class Residual(Dense):
    def __call__(self, inputs):
        return inputs + super().__call__(inputs)


FEATURES = rng.normal(size=(5, 2))


@at(rng.normal(size=8))
def layered_network(x):
    h = FEATURES
    for layer in [
        Dense(x[:4].reshape(2, 2), np.vectorize(lambda z: 1 / (1 + math.exp(-z)))),
        Residual(x[4:].reshape(2, 2)),
    ]:
        h = layer(h)
    return np.square(h).mean()


@at(1.0, 1.3, 0.9, 1.1, 1.2, 0.8)
def seismic_wave(x):
    speed = np.interp(np.arange(12), np.linspace(0, 11, 6), x)
    previous, current, following = (np.zeros(12) for _ in range(3))
    trace = []
    for step in range(10):
        following[1:-1] = 2 * current[1:-1] - previous[1:-1] + (0.4 * speed[1:-1]) ** 2 * np.diff(current, 2)
        following[3] += math.exp(-((step - 2) ** 2))
        previous, current, following = current, following, previous
        trace.append(current[6])
    return np.linalg.norm(trace)


@at(1.0, 2.0, 1.5, 0.7, 1.2)
def sparse_poisson(x):
    operator = sparse.diags([-np.ones(4), 2 * np.ones(5), -np.ones(4)], [-1, 0, 1], format="csc")
    potential = scipy.sparse.linalg.spsolve(operator, x**2)
    return potential @ operator.dot(potential) + (x @ operator)[0]


EDGES = rng.integers(0, 5, (12, 2))


@at(rng.uniform(0.5, 1.5, 12))
def page_rank(x):
    out_weight = np.bincount(EDGES[:, 0], weights=x, minlength=5)
    rank = np.ones(5) / 5
    for _ in range(6):
        new = np.ones(5) * 0.03
        np.add.at(new, EDGES[:, 1], 0.85 * rank[EDGES[:, 0]] * x / out_weight[EDGES[:, 0]])
        rank = new
    return stats.norm.logpdf(rank, 0.2, 0.1).sum()


@at(0.9, 0.3, 0.2)
def pharmacokinetics(x):
    absorption, clearance, exchange = x
    rates = np.diag([-absorption, -clearance - exchange, -0.1])
    rates[1, 0], rates[2, 1], rates[1, 2] = absorption, exchange, 0.1
    times = np.linspace(0, 6, 7)
    plasma = [linalg.expm(rates * t)[1, 0] for t in times]
    return scipy.integrate.simpson(plasma, x=times)


@at(0.1, 0.9, 2.0)
def optimal_control(x):
    dt, damping, effort = x
    a, b = array([[1, dt], [0, damping]]), np.c_[[0, dt]]
    cost = q = np.diag([1.0, 0.1])
    for _ in range(5):
        gain = linalg.inv(np.atleast_2d(effort) + b.T @ cost @ b) @ b.T @ cost @ a
        cost = q + a.T @ cost @ (a - b @ gain)
    return np.trace(np.block([[cost, gain.T], [gain, np.ones((1, 1))]]) @ linalg.toeplitz(np.r_[1, dt, 0]))


IMAGE = rng.random((6, 6))


@at(1.1, 0.7)
def deblurring(x):
    rows, columns = np.mgrid[-1:2, -1:2]
    kernel = np.exp(-((rows / x[0]) ** 2) - (columns / x[1]) ** 2)
    blurred = scipy.signal.convolve2d(IMAGE, kernel / kernel.sum(), mode="same", boundary="symm")
    error = IMAGE.astype(np.float64)
    error -= blurred
    return np.hypot(*np.gradient(error)).sum()


@at(rng.normal(size=10))
def neighbour_embedding(x):
    points = x.reshape(5, 2)
    target = np.exp(-cdist(FEATURES, FEATURES, "sqeuclidean"))
    similarity = 1 / (1 + cdist(points, points, "sqeuclidean"))
    np.fill_diagonal(similarity, 1e-12)
    return special.xlogy(target, target / (similarity / similarity.sum())).sum() + pdist(points).mean()


class Bond(NamedTuple):
    coupon: float
    years: int

    def price(self, curve):
        return sum(self.coupon * curve(t) for t in range(1, self.years + 1)) + 100 * curve(self.years)


def _discount(t, *, level, slope, tau):
    return math.exp(-t * (level + slope * -math.expm1(-t / tau) / (t / tau)))


@at(0.04, -0.02, 1.8)
def yield_curve(x):
    curve = functools.partial(_discount, **dict(zip(["level", "slope", "tau"], x)))
    errors = [bond.price(curve) - 100 for bond in (Bond(2, 1), Bond(3, 3), Bond(4, 7))]
    return statistics.fmean(map(abs, errors)) + max(errors, key=abs)


@at(0.25, 0.04)
def american_option(x):
    volatility, rate = x
    up = np.exp(volatility * np.sqrt(0.2))
    p = (np.exp(rate * 0.2) - 1 / up) / (up - 1 / up)
    values = np.maximum(103 - 100 * up ** np.arange(-5, 6, 2), 0)
    for step in reversed(range(5)):
        for node in range(step + 1):
            held = math.exp(-rate * 0.2) * (p * values[node + 1] + (1 - p) * values[node])
            values[node] = max(held, 103 - 100 * up ** (2 * node - step))
    return values[0].item()


@at(0.9, 0.35)
def value_iteration(x):
    discount, share = x
    capital = np.linspace(0.2, 0.5, 5)
    value = np.zeros_like(capital)
    for _ in range(4):
        old = copy.deepcopy(value)
        for i, k in np.ndenumerate(capital):
            value[i] = np.max([math.log(k**share - saved) + discount * v for saved, v in zip(capital, old)])
    return value.mean()


def _counted(f):
    @functools.wraps(f)
    def wrapper(*args, **kwargs):
        wrapper.calls += 1
        return f(*args, **kwargs)

    wrapper.calls = 0
    return wrapper


@_counted
def _gates(v):
    return np.asarray([0.1 * (25 - v) / (exp((25 - v) / 10) - 1), 4 * exp(-v / 18)])


@contextlib.contextmanager
def _quietly():
    with np.errstate(over="ignore"):
        yield


@at(3.0, 0.4)
def neuron(x):
    state = {"v": np.float64(0), "m": np.array(0.05)}
    with _quietly():
        for _ in range(8):
            opening, closing = _gates(state["v"])
            state["m"] += 0.1 * (opening * (1 - state["m"]) - closing * state["m"])
            state["v"] += 0.1 * (x[0] + 120 * state["m"] ** 3 * (115 - state["v"]) - np.float64(x[1]) * state["v"])
    return state["v"]


TREE = ((("A", 0), ("C", 1)), 2), ("A", 3)


@at(0.1, 0.3, 0.2, 0.4)
def phylogeny(x):
    def likelihood(children):
        partial = np.ones(4)
        for node, branch in children:
            same = 0.25 + 0.75 * math.e ** (-4 * x[branch] / 3)
            change = np.full((4, 4), (1 - same) / 3)
            change.flat[::5] = same
            partial *= change.dot(np.identity(4)["ACGT".index(node)] if isinstance(node, str) else likelihood(node))
        return partial

    return -math.log(np.average(likelihood(TREE), weights=[1, 2, 2, 1]))


class Particle:
    __slots__ = ("mass", "position", "velocity")

    def __init__(self, mass, position):
        self.mass, self.position, self.velocity = mass, np.array(position, float), np.zeros(2)

    def drift(self, dt):
        self.position += self.velocity * dt


@at(1.0, 2.0, 0.5)
def three_bodies(x):
    bodies = [Particle(m, p) for m, p in zip(x, [(0, 0), (1, 0), (0, 1.5)])]
    for _ in range(3):
        for a, b in itertools.permutations(bodies, 2):
            a.velocity += 0.1 * b.mass * (b.position - a.position) / math.dist(a.position, b.position) ** 3
        for body in bodies:
            body.drift(0.1)
    return np.mean([b.position for b in bodies], axis=0).dot([1, 2])


@at(0.2, -0.4, 0.3)
def airfoil(x):
    camber = np.polynomial.Polynomial(np.r_[0, x])
    nodes, weights = np.polynomial.legendre.leggauss(5)
    theta = np.pi * (nodes + 1) / 2
    slope = camber.deriv()((1 - np.cos(theta)) / 2)
    return weights.dot(slope * (np.cos(theta) - 1)) + np.polyval(x, 0.3)


RAIN = rng.exponential(3, 12)


@at(10.0, 0.3, 1.5)
def rainfall_runoff(x):
    capacity, recession, shape = x
    storage, flow = 4.0, RAIN * 0
    for day, rain in enumerate(RAIN):
        excess = rain * min(storage / capacity, 1) ** shape
        storage = (storage + rain - excess) * 0.8
        flow[day] = excess + (recession * flow[day - 1] if day else 0)
        assert not math.isnan(storage), "storage is %f" % storage  # noqa: UP031
    return 1 - np.corrcoef(flow, np.roll(RAIN, 1))[0, 1]


ANSWERS = rng.random((4, 3)) < 0.5


@at(rng.normal(size=6))
def item_response(x):
    ability, weights = np.polynomial.hermite_e.hermegauss(5)
    difficulty, slope = np.hsplit(x, 2)
    p = special.expit(np.exp(slope) * np.subtract.outer(ability, difficulty))
    marginal = np.apply_along_axis(lambda row: weights @ np.prod(np.where(row, p, 1 - p), axis=1), 1, ANSWERS)
    return -np.log(marginal).sum() - stats.multivariate_normal(np.zeros(3), np.eye(3)).logpdf(difficulty)


@at(0.3, 0.8, -0.5)
def quantum_circuit(x):
    state = np.zeros([2] * 3, dtype=np.complex128)
    state[0, 0, 0] = 1
    for qubit, angle in enumerate(x):
        c, s = math.cos(angle / 2), math.sin(angle / 2)
        state = np.moveaxis(np.tensordot([[c, -1j * s], [-1j * s, c]], state, (1, qubit)), 0, qubit)
        state[1] = state[1, ::-1].copy()
    return np.vdot(state, np.array([1, -1]) * state).real


@at(0.1, -0.2, 0.3, 500.0)
def camera_calibration(x):
    pose = np.eye(4)
    rotation, shift = pose[:3, :3], pose[:3, 3]
    rotation[:] = linalg.expm(np.cross(np.eye(3), x[:3]))
    shift += (0, x[0], 4)
    intrinsics = np.diag((x[3], x[3], 1.0))
    pixels = intrinsics @ pose[:3] @ np.vstack([FEATURES.T, np.zeros(5), np.ones(5)])
    for column in pixels.T:
        column /= column[2]
    return np.sqrt(np.mean(pixels[:2] ** 2))


@at(0.3, 0.35, 0.8)
def audio_filter(x):
    inputs, outputs = collections.deque([0.0], maxlen=1), collections.deque([0.0, 0.0], maxlen=2)
    response = np.array([])
    for sample in np.eye(16)[0]:
        y = x[0] * (sample + inputs[0]) + 2 * x[2] * math.cos(x[1]) * outputs[0] - x[2] ** 2 * outputs[1]
        inputs.appendleft(sample)
        outputs.appendleft(y)
        response = np.append(response, y)
    return np.abs(np.fft.rfft(response * np.hanning(16))).max() + np.sum(outputs)


@at(1.5, 0.4, 0.3)
def simulated_moments(x):
    noise = np.random.default_rng(3)
    shocks = np.empty((4, 10))
    noise.standard_normal(out=shocks)
    paths = np.tile(1.0, (4, 11))
    for t, shock in enumerate(shocks.T):
        paths[:, t + 1] = paths[:, t] + x[1] * (x[0] - paths[:, t]) + x[2] * shock
    seen = noise.normal(paths[:, -1], x[2])
    return np.sum(np.subtract([seen.mean(), np.var(seen), np.quantile(paths, 0.3)], [1.4, 0.2, 1.1]) ** 2)
