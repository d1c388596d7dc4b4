"""Models made of Python's own loops and branches. `make(k, rng)` gives a function and a point; `k` scales the loops."""

import itertools

import numpy as np


def wave(k, rng):
    n, source = 100, np.sin(0.1 * np.arange(200 * k))

    def misfit(c):
        u, before, record = np.zeros((n, n)), np.zeros((n, n)), np.zeros((len(source), n))
        for t in range(len(source)):
            after = np.zeros((n, n))
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
            after[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + c[1:-1, 1:-1] * around
            after[5, 50] += source[t]
            before, u = u, after
            record[t] = u[3]
        return np.mean(record**2)

    return misfit, 0.04 + 0.001 * rng.random((n, n))


def garch(k, rng):
    returns = rng.standard_t(6, 3000 * k)

    def cost(p):
        variances = [1.0]
        for r in returns[:-1]:
            variances.append(p[0] + p[1] * r**2 + p[2] * variances[-1])
        v = np.array(variances)
        return np.mean(np.log(v) + returns**2 / v)

    return cost, np.array([0.1, 0.1, 0.8])


def triangular_factor(k, rng):
    n = round(40 * k**0.5)

    def log_determinant(a):
        low = np.zeros((n, n))
        for i in range(n):
            for j in range(i + 1):
                rest = a[i, j] - low[i, :j] @ low[j, :j]
                low[i, j] = np.sqrt(rest) if i == j else rest / low[j, j]
        return np.sum(np.log(np.diag(low))) + low[-1].sum()

    return log_determinant, n * np.eye(n) + rng.random((n, n))


def memory_kernel(k, rng):
    n = 200 * k
    lags = np.arange(1, n + 1) / n

    def response(p):
        kernel, y = np.exp(-p[0] * lags), np.ones(n)
        for t in range(1, n):
            y[t] = 1 - p[1] * np.dot(kernel[:t], np.tanh(y[:t][::-1])) / n
        return np.mean(y**2)

    return response, np.array([2.0, 0.7])


def relaxation(k, rng):
    def residual(source):
        u = np.zeros_like(source)
        for _ in range(4 * k):
            for i in range(1, 29):
                for j in range(1, 29):
                    u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + source[i, j])
        return np.sum(u**2)

    return residual, rng.random((30, 30))


def adaptive_steps(k, rng):
    def energy(u):
        t, end = 0.0, 40.0 * k
        while t < end:
            dt = min(0.4 / np.sqrt(np.sum(u**8) ** 0.25 + 1), end - t)
            flux = 0.5 * u**2
            u = u - dt * (flux - np.roll(flux, 1)) + 0.1 * dt * (np.roll(u, 1) - 2 * u + np.roll(u, -1))
            t += dt
        return np.sum(u**2)

    return energy, 1 + 0.3 * np.sin(np.linspace(0, 2 * np.pi, 400, endpoint=False))


def catchment(k, rng):
    rain, warmth = rng.exponential(2, 1000 * k), 5 + 10 * np.sin(np.arange(1000 * k) / 58)

    def misfit(p):
        snow = soil = 0.0
        flow = np.zeros(len(rain))
        for day, (wet, degrees) in enumerate(zip(rain, warmth)):
            if degrees < 0:
                snow += wet
            else:
                melt = min(snow, p[0] * degrees)
                snow -= melt
                soil += wet + melt
            if soil > p[1]:
                flow[day] = p[2] * (soil - p[1])
            soil -= flow[day] + p[3] * soil
        return np.mean((flow - 1) ** 2)

    return misfit, np.array([0.8, 20.0, 0.3, 0.03])


def pairs_with_cutoff(k, rng):
    n = round(40 * k**0.5)

    def energy(x):
        total = 0.0
        for i in range(n):
            for j in range(i + 1, n):
                r = np.linalg.norm(x[i] - x[j])
                if r > 0.5:
                    continue
                total += (0.5 - r) ** 3 / r
        return total

    return energy, rng.random((n, 3))


def binned_means(k, rng):
    edges = np.linspace(0, 1, 10 * k + 1)

    def profile(data):
        radius, value = data
        means = [value[(low <= radius) & (radius < high)].mean() for low, high in itertools.pairwise(edges)]
        return np.var(np.array(means))

    return profile, rng.random((2, 20_000))


def alignment(k, rng):
    other = rng.normal(size=30 * k)

    def distance(series):
        table = np.full((len(series) + 1, len(other) + 1), np.inf)
        table[0, 0] = 0
        for i in range(1, len(series) + 1):
            for j in range(1, len(other) + 1):
                table[i, j] = (series[i - 1] - other[j - 1]) ** 2 + min(
                    table[i - 1, j], table[i, j - 1], table[i - 1, j - 1]
                )
        return table[-1, -1]

    return distance, rng.normal(size=30)


class Column:
    def __init__(self, conductivity):
        self.k, self.temperature = conductivity, np.zeros(len(conductivity))

    def advance(self, surface):
        n, rhs, diagonal = len(self.k), self.temperature.copy(), 1 + 2 * self.k
        rhs[0] += self.k[0] * surface
        for i in range(1, n):
            factor = -self.k[i] / diagonal[i - 1]
            diagonal[i] += factor * self.k[i - 1]
            rhs[i] -= factor * rhs[i - 1]
        self.temperature[-1] = rhs[-1] / diagonal[-1]
        for i in reversed(range(n - 1)):
            self.temperature[i] = (rhs[i] + self.k[i] * self.temperature[i + 1]) / diagonal[i]


def implicit_heat(k, rng):
    def warmth(conductivity):
        column = Column(conductivity)
        for hour in range(25 * k):
            column.advance(np.sin(hour / 4))
        return np.sum(column.temperature**2)

    return warmth, 0.5 + rng.random(50)


def newton_for_each(k, rng):
    phases = rng.uniform(0, 6, 200 * k)

    def misfit(p):
        total = 0.0
        for phase in phases:
            angle = phase
            for _ in range(30):
                step = (angle - p[0] * np.sin(angle) - phase) / (1 - p[0] * np.cos(angle))
                angle -= step
                if abs(step) < 1e-12:
                    break
            total += (p[1] * np.cos(angle) - 0.3) ** 2
        return total

    return misfit, np.array([0.4, 1.2])


PROGRAMS = [
    wave,
    garch,
    triangular_factor,
    memory_kernel,
    relaxation,
    adaptive_steps,
    catchment,
    pairs_with_cutoff,
    binned_means,
    alignment,
    implicit_heat,
    newton_for_each,
]
