"""Programs that are organised as larger codes are: objects with state, helper modules, decorators and callbacks."""

import abc
import collections
import concurrent.futures
import contextlib
import dataclasses
import enum
import functools
import heapq
import itertools
import logging
import math
import operator
import statistics
import types
import warnings

import numpy as np
from scipy import constants, interpolate, optimize, special, stats

from tests.programs import toolbox
from tests.programs.idioms import at
from tests.programs.toolbox import Vector, integrate, rk4, timed

rng = np.random.default_rng(11)
log = logging.getLogger(__name__)


class Cosmology:
    def __init__(self, **parameters):
        for name, value in parameters.items():
            setattr(self, name, float(value))

    @property
    def dark_energy(self):
        return 1 - self.matter

    def expansion(self, z):
        return math.sqrt(self.matter * (1 + z) ** 3 + self.dark_energy)

    def modulus(self, z):
        distance = (1 + z) * constants.c / 1e3 / self.hubble * integrate(lambda u: 1 / self.expansion(u), 0, z)
        return 5 * math.log10(distance) + 25


@at(70.0, 0.3)
def supernova_distances(x):
    model = Cosmology(**dict(zip(["hubble", "matter"], x)))
    predicted = np.fromiter(map(model.modulus, [0.1, 0.5, 1.0]), dtype=float)
    return float(np.sum((predicted - [38.0, 42.5, 44.0]) ** 2))


@dataclasses.dataclass(slots=True)
class Beam:
    width: float
    height: float
    inertia: float = dataclasses.field(init=False)
    loads: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(3))

    def __post_init__(self):
        self.inertia = self.width * math.pow(self.height, 3) / 12


@at(0.3, 0.5)
def cantilever(x):
    beam = Beam(*x)
    beam.loads[-1] = x[0] * x[1]
    return beam.loads.sum() / beam.inertia


@dataclasses.dataclass(frozen=True)
class Atmosphere:
    temperature: float = 288.0
    lapse: float = 0.0065

    def __post_init__(self):
        object.__setattr__(self, "scale_height", 29.3 * math.fabs(self.temperature))


@at(280.0, 0.5)
def barometric_profile(x):
    air = dataclasses.replace(Atmosphere(), temperature=x[0], lapse=x[1] / 100)
    return math.exp(-3000 / air.scale_height) * sum(dataclasses.astuple(air)) * dataclasses.asdict(air)["lapse"]


class Activation(enum.Enum):
    SOFTPLUS = "softplus"
    TANH = "tanh"

    def __call__(self, u):
        return math.log1p(math.exp(u)) if self is Activation.SOFTPLUS else math.tanh(u)


@at(0.4, -0.7, 0.2)
def firing_rates(x):
    rates = collections.defaultdict(float)
    for step, (kind, weight) in enumerate(itertools.product(Activation, x)):
        rates[kind] += kind(weight + 0.1 * step * rates[kind])
    return math.prod(rates.values())


class Potential(abc.ABC):
    @abc.abstractmethod
    def energy(self, r): ...

    @classmethod
    def from_vector(cls, v):
        return cls(*v.tolist())

    def total(self, points):
        return math.fsum(self.energy(abs(a - b)) for a, b in itertools.combinations(points, 2))


class Morse(Potential):
    def __init__(self, depth, width):
        super().__init__()
        self.depth, self.width = depth, width

    def energy(self, r):
        return self.depth * (1 - math.exp(-self.width * (r - 1))) ** 2


@at(1.2, 0.8, 0.3)
def morse_cluster(x):
    points = [Vector(0, 0), Vector(1, x[2]), 2 * Vector(x[2], 1)]
    farthest = max(points, key=abs)
    return Morse.from_vector(x[:2]).total(points) + np.linalg.norm(list(farthest)) + abs(sorted(points, key=abs)[1])


@timed
@toolbox.Counted
def _glucose(t, y, sensitivity, clearance):
    glucose, insulin = y
    return [-sensitivity * glucose * insulin + math.exp(-t), -clearance * insulin + max(glucose - 0.2, 0)]


@at(0.5, 0.9)
def glucose_tolerance(x):
    sensitivity, clearance = toolbox.as_vector(x)
    rate = lambda t, y: _glucose(t, y, sensitivity, clearance)
    _, states = zip(*rk4(rate, np.array([1.0, 0.1]), 0, 1, 4))
    return np.trapezoid(np.array(states)[:, 0], dx=0.25)


class Reservoir:
    def __init__(self, level):
        self.level, self.history = level, []

    def __enter__(self):
        self.start = math.log(self.level)
        return self

    def __exit__(self, *error):
        self.change = math.log(self.level) - self.start

    def __len__(self):
        return len(self.history)

    def release(self, fraction):
        self.level -= fraction * math.sqrt(self.level)
        self.history.append(self.level)


@at(4.0, 0.3)
def dam_operation(x):
    with Reservoir(x[0]) as lake:
        while len(lake) < 4:
            lake.release(x[1])
    return lake.change + np.std(lake.history)


@contextlib.contextmanager
def _perturbed(settings, name, factor):
    old = settings[name]
    settings[name] = old * math.exp(factor)
    try:
        yield settings
    finally:
        settings[name] = old


@at(0.3, 0.1)
def climate_sensitivity(x):
    settings = {"albedo": x[0], "flux": 340.0}
    balance = lambda albedo, flux: (flux * (1 - albedo) / constants.Stefan_Boltzmann) ** 0.25
    with _perturbed(settings, "flux", x[1]) as changed:
        warm = balance(**changed)
    return warm - balance(**settings)


@at(1.0, 2.5, 1.2, 0.7)
def shortest_route(x):
    roads = {"a": {"b": x[0], "c": x[1]}, "b": {"c": x[2], "d": 3 * x[0]}, "c": {"d": x[3] ** 2}, "d": {}}
    best, queue = {"a": 0.0}, [(0.0, "a")]
    while queue:
        cost, town = heapq.heappop(queue)
        for other, length in roads[town].items():
            if cost + length < best.get(other, math.inf):
                best[other] = cost + length
                heapq.heappush(queue, (best[other], other))
    return best["d"] ** 2


def _agent(saving):
    wealth = 1.0
    while True:
        income = yield math.log(wealth)
        wealth = saving * wealth + income


def _lifetime(agent, incomes):
    yield next(agent)
    yield from (agent.send(income) for income in incomes)


@at(0.8, 0.5)
def household_utility(x):
    utilities = _lifetime(_agent(x[0]), itertools.repeat(x[1], 4))
    return sum(map(operator.mul, utilities, (0.95**t for t in itertools.count())))


@at(0.6, 1.4)
def guarded_likelihood(x):
    try:
        with warnings.catch_warnings(), np.errstate(divide="raise"):
            warnings.simplefilter("error")
            factor = np.linalg.cholesky([[1.0, x[1]], [x[1], 1.0]])
    except np.linalg.LinAlgError as error:
        log.debug("not positive definite at %s: %s", np.round(x, 3), error)
        factor = np.diag([1.0, x[1]])
    log.info(f"x = {np.array2string(x, precision=2)}, first = {x[0]:.3f}, rounded = {round(x[1], 2)}")
    return np.log(factor.diagonal()).sum() + x[0] ** 2


@at(0.5, 1.5)
def parallel_replicates(x):
    def replicate(seed):
        noise = np.random.default_rng(seed).normal(size=3)
        return math.exp(-x[0]) * np.array([x[1], 1.0, x[0]]).dot(noise)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return np.mean(list(pool.map(replicate, range(3))))


@at(0.45, 0.3)
def binomial_lattice(x):
    up, rate = math.exp(x[0]), x[1]

    @functools.cache
    def value(step, rises):
        if step == 4:
            return max(up ** (2 * rises - step) - 1.1, 0.0)
        return math.exp(-rate) * (value(step + 1, rises) + value(step + 1, rises + 1)) / 2

    return value(0, 0)


class Grid:
    def __init__(self, n):
        self.x = np.linspace(0, 1, n)
        self.fields = {name: np.zeros(n) for name in ("old", "new")}

    def __getattr__(self, name):
        return self.fields[name]

    def advance(self, speed):
        old, new = self.old, self.new
        new[1:] = old[1:] - speed * np.diff(old)
        new[0] = new[-1]
        self.fields["old"], self.fields["new"] = new, old


@at(0.4, 0.2)
def upwind_advection(x):
    grid = Grid(8)
    grid.old[:] = np.exp(-(((grid.x - 0.5) / x[1]) ** 2))
    for _ in range(3):
        grid.advance(x[0])
    return grid.old @ grid.x


@at(2.0, 0.7, 0.1)
def enzyme_assay(x):
    p = types.SimpleNamespace(**dict(zip(("vmax", "km", "noise"), x, strict=True)))
    velocity = np.vectorize(lambda s, vmax, km: vmax * s / (km + s) if s > 0 else 0.0, otypes=[float])
    model = functools.partial(velocity, vmax=p.vmax, km=p.km)
    return -stats.norm(model(np.array([0, 0.5, 1, 2])), p.noise).logpdf([0.1, 0.8, 1.2, 1.4]).sum()


@at(0.3, 1.1)
def keplers_equation(x):
    eccentricity, mean_anomaly = x
    anomaly = optimize.brentq(lambda e: e - eccentricity * math.sin(e) - mean_anomaly, 0, math.pi, xtol=1e-14)
    return 2 * math.atan(math.sqrt((1 + eccentricity) / (1 - eccentricity)) * math.tan(anomaly / 2))


DRAG = interpolate.interp1d([0.0, 1.0, 2.0, 4.0], [0.2, 0.25, 0.5, 0.35])


@at(1.4, 0.3)
def drag_table(x):
    speed = x[0]
    for _ in range(3):
        speed = speed - x[1] * float(DRAG(speed)) * speed**2
    return speed


@at(0.02, 0.03, 0.035, 0.033)
def spline_forward_rates(x):
    curve = interpolate.CubicSpline([0, 1, 2, 5], x)
    return np.sum(np.exp(-curve([0.5, 1.5, 4.0]) * [0.5, 1.5, 4.0]))


Atom = collections.namedtuple("Atom", "charge position")


@at(0.4, 0.9)
def dipole_moment(x):
    atoms = [Atom(-2 * x[0], np.zeros(3))]
    atoms += [Atom(x[0], np.array([math.sin(sign * x[1]), math.cos(x[1]), 0])) for sign in (1, -1)]
    atoms[0].position[2] += 0.1 * x[1]
    atoms[1] = atoms[1]._replace(charge=1.1 * atoms[1].charge)
    charges = list(map(operator.attrgetter("charge"), atoms))
    centre = np.average([a.position for a in atoms], axis=0, weights=np.abs(charges))
    return np.linalg.norm(sum(q * (r - centre) for q, r in atoms))


class Parameters(dict):
    __getattr__ = dict.__getitem__


@at(0.8, 0.3)
def logistic_harvest(x):
    p = Parameters(growth=x[0], effort=x[1])
    stock = [0.5]
    for _ in range(5):
        stock.append(stock[-1] * math.exp(p.growth * (1 - stock[-1]) - p.effort))
    return np.dot(stock, np.full(len(stock), p.effort)) + np.hstack(list(p.values())).prod()


@at(1.5, 0.7)
def ray_transfer(x):
    def element(kind, value):
        match kind, value:
            case "gap", float(d):
                return np.array([[1, d], [0, 1]])
            case "lens", f:
                return np.array([[1, 0], [-1 / f, 1]])

    system = [("gap", x[1]), ("lens", x[0]), ("gap", 2.0)]
    matrix = functools.reduce(np.matmul, [element(*part) for part in reversed(system)])
    (a, b), (c, d) = matrix
    q = (a * 1j + b) / (c * 1j + d)
    return math.sqrt(abs(q) ** 2 / q.imag)


@at(5.5, 0.6)
def floating_point_split(x):
    mantissa, exponent = math.frexp(x[0] * x[1])
    whole, rest = divmod(x[0], 2)
    return math.ldexp(mantissa**2, exponent) + whole * rest + pow(x[1], 3) + x[0] // 1


class Particle:
    def __init__(self, position, velocity=None):
        self.position = np.array(position, dtype=float)
        self.velocity = np.zeros(2) if velocity is None else velocity

    @property
    def speed(self):
        return math.hypot(*self.velocity)

    @speed.setter
    def speed(self, value):
        self.velocity = np.array([math.cos(value), math.sin(value)]) * value


@at(0.5, 0.3)
def flocking(x):
    birds = [Particle([i, i % 2]) for i in range(3)]
    birds[0].speed = x[0]
    for _ in range(2):
        heading = np.mean([bird.velocity for bird in birds], axis=0)
        for bird in birds:
            bird.velocity += x[1] * (heading - bird.velocity)
            bird.position += bird.velocity
    return sum(bird.speed + bird.position[0] for bird in birds)


@at(0.2, 0.5, -0.3)
def topic_weights(x):
    words = collections.Counter(["a", "b", "a", "c", "a", "b"])
    weights = dict(zip(sorted(words), special.softmax(x)))
    scores = collections.Counter()
    scores.update({word: -n * math.log(weights[word]) for word, n in words.items()})
    (_, worst), *_ = scores.most_common(1)
    return scores.total() + worst + np.array(list(weights.values())).std()


@at(0.7, 1.3)
def piecewise_tariff(x):
    use = np.linspace(0.1, 2, 6) * x[0]
    price = np.piecewise(use, [use < 0.5, use >= 0.5], [lambda u: math.exp(x[1]) * u, lambda u: np.sqrt(u) * x[1]])
    bill = np.empty(6)
    with np.nditer(np.arange(6), flags=["c_index"]) as months:
        for month in months:
            bill[months.index] = price[month] * 1.01**month
    return bill.sum()


class Polynomial:
    def __init__(self, *coefficients):
        self.c = np.array(coefficients)

    def __floordiv__(self, k):
        return Polynomial(*self.c[k:])

    def __rshift__(self, other):
        return lambda t: other(self(t))

    def __pos__(self):
        return Polynomial(*map(math.fabs, self.c))

    def __call__(self, t):
        return np.polyval(self.c, t)

    def __float__(self):
        return float(self(1.0))


@at(0.5, -1.0, 2.0)
def calibration_chain(x):
    sensor = Polynomial(*x)
    return ((+sensor // 1) >> math.atan)(0.3) + float(sensor)


@at(0.12, 0.04, 0.4)
def cambered_airfoil(x):
    """The pieces close over traced values, though the points are plain."""
    thickness, camber, crest = x
    s = np.linspace(0.03, 1, 9)
    fore, aft = lambda s: 2 * crest * s - s**2, lambda s: (1 - s) * (1 + s - 2 * crest) * (crest / (1 - crest)) ** 2
    line = camber / crest**2 * np.piecewise(s, [s < crest], [fore, aft])
    return sum(float(y) ** 2 for y in np.nditer(line + thickness * np.sqrt(s)))


@at(0.1, 0.3, 0.05)
def default_probability(x):
    drift, volatility, shock = x
    book = types.SimpleNamespace(assets=np.linspace(1.1, 1.5, 2))
    book.assets[1:] -= shock
    scenarios = np.random.default_rng(0).multivariate_normal(book.assets, 0.01 * np.eye(2), 3)
    returns = statistics.NormalDist(drift, volatility)
    return statistics.geometric_mean([returns.cdf(-math.log(a)) for a in scenarios.flat])


Station = collections.namedtuple("Station", "east north")


@at(0.3, 1.2, 2.0)
def survey_baselines(x):
    """NumPy reads a list of named tuples as rows."""
    stations = [Station(x[0], 0.0), Station(x[1], x[2]), Station(1.0, 3.0)]
    return np.linalg.norm(np.diff(np.array(stations), axis=0), axis=1).sum() + np.mean(stations)
