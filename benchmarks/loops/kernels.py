"""Numerical kernels as Python loops, in the form of `models`. Those in `IN_JAX` are also written with JAX's loops."""

import numpy as np


def heat_by_elements(k, rng):
    n, steps = 64, 40 * k

    def energy(diffusivity):
        u, new = np.sin(np.linspace(0, 3, n)), np.zeros(n)
        for _ in range(steps):
            for i in range(1, n - 1):
                new[i] = u[i] + diffusivity[i] * (u[i + 1] - 2 * u[i] + u[i - 1])
            u, new = new, u
        return np.sum(u**2)

    return energy, 0.2 + 0.1 * rng.random(n)


def jacobi(k, rng):
    def residual(source):
        a, b = np.zeros_like(source), np.zeros_like(source)
        for _ in range(30 * k):
            b[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2] + source[1:-1, 1:-1])
            a[1:-1, 1:-1] = 0.25 * (b[2:, 1:-1] + b[:-2, 1:-1] + b[1:-1, 2:] + b[1:-1, :-2] + source[1:-1, 1:-1])
        return np.sum(a**2)

    return residual, rng.random((64, 64))


def yee_grid(k, rng):
    n, pulse = 200, np.exp(-(((np.arange(300 * k) - 30) / 10) ** 2))

    def transmitted(inverse_permittivity):
        e, h, total = np.zeros(n), np.zeros(n - 1), 0.0
        for amplitude in pulse:
            h += 0.5 * (e[1:] - e[:-1])
            e[1:-1] += 0.5 * inverse_permittivity[1:-1] * (h[1:] - h[:-1])
            e[20] += amplitude
            total += e[120] ** 2
        return total

    return transmitted, 0.5 + 0.4 * rng.random(n)


def forward_substitution(k, rng):
    n = round(100 * k**0.5)
    b = rng.normal(size=n)

    def norm(low):
        x = np.zeros(n)
        for i in range(n):
            x[i] = (b[i] - low[i, :i] @ x[:i]) / low[i, i]
        return x @ x

    return norm, np.eye(n) + rng.random((n, n)) / n


def lu_factors(k, rng):
    n = round(30 * k**0.5)

    def log_determinant(a):
        a = a.copy()
        for j in range(n - 1):
            for i in range(j + 1, n):
                a[i, j] /= a[j, j]
                a[i, j + 1 :] -= a[i, j] * a[j, j + 1 :]
        return np.sum(np.log(np.diag(a)))

    return log_determinant, n * np.eye(n) + rng.random((n, n))


def gram_schmidt(k, rng):
    n = round(24 * k**0.5)

    def trace(a):
        q, r = np.zeros_like(a), np.zeros((n, n))
        for j in range(n):
            v = a[:, j].copy()
            for i in range(j):
                r[i, j] = q[:, i] @ v
                v -= r[i, j] * q[:, i]
            r[j, j] = np.linalg.norm(v)
            q[:, j] = v / r[j, j]
        return np.trace(r)

    return trace, rng.normal(size=(100, n))


def levinson(k, rng):
    n = 40 * k

    def prediction_error(decay):
        r = np.exp(-decay[0] * np.arange(n)) * np.cos(decay[1] * np.arange(n))
        a, error = np.zeros(n), r[0] + 0.1
        for m in range(1, n):
            reflection = -(r[m] + np.dot(a[: m - 1], r[1:m][::-1])) / error
            a[: m - 1] += reflection * a[: m - 1][::-1]
            a[m - 1] = reflection
            error *= 1 - reflection**2
        return error

    return prediction_error, np.array([0.05, 0.3])


def recursive_filter(k, rng):
    x = rng.normal(size=2000 * k)

    def power(c):
        y = np.zeros(len(x))
        for t in range(2, len(x)):
            y[t] = c[0] * x[t] + c[1] * x[t - 1] - c[2] * y[t - 1] - c[3] * y[t - 2]
        return np.mean(y**2)

    return power, np.array([0.5, 0.2, -0.6, 0.2])


def epidemic(k, rng):
    days = 200 * k

    def burden(p):
        def rates(s, i):
            return -p[0] * s * i + 0.01 * (1 - s - i), p[0] * s * i - p[1] * i

        s, i, infected = 0.99, 0.01, []
        for _ in range(days):
            ds, di = rates(s, i)
            ds, di = rates(s + 0.25 * ds, i + 0.25 * di)
            s, i = s + 0.5 * ds, i + 0.5 * di
            infected.append(i)
        return np.mean(np.array(infected) ** 2)

    return burden, np.array([0.4, 0.1])


def binomial_tree(k, rng):
    n = 50 * k

    def put(p):
        up, discount = np.exp(p[0] / n**0.5), np.exp(-p[1] / n)
        chance = (1 / discount - 1 / up) / (up - 1 / up)
        prices = p[2] * up ** (n - 2.0 * np.arange(n + 1))
        values = np.maximum(100 - prices, 0)
        for m in range(n, 0, -1):
            prices[:m] /= up
            held = discount * (chance * values[:m] + (1 - chance) * values[1 : m + 1])
            values[:m] = np.maximum(held, 100 - prices[:m])
        return values[0]

    return put, np.array([0.2, 0.05, 97.3])


def _pattern(n, rng):
    starts = np.concatenate([[0], np.cumsum(rng.integers(2, 12, n))])
    return starts, rng.integers(0, n, starts[-1]), rng.normal(size=n)


def product_by_rows(k, rng):
    starts, columns, x = _pattern(n := 500 * k, rng)

    def norm(values):
        y = np.zeros(n)
        for i in range(n):
            y[i] = values[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
        return y @ y

    return norm, rng.normal(size=starts[-1])


def sparse_sweeps(k, rng):
    starts, columns, b = _pattern(n := 200, rng)

    def norm(values):
        x = np.zeros(n)
        for _ in range(3 * k):
            for i in range(n):
                total = b[i]
                for entry in range(starts[i], starts[i + 1]):
                    if columns[entry] != i:
                        total -= values[entry] * x[columns[entry]]
                x[i] = total / 12
        return x @ x

    return norm, rng.random(starts[-1])


def _jacobi_in_jax(k, rng, jax):
    def sweep(a, b, source):
        inner = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2] + source[1:-1, 1:-1])
        return b.at[1:-1, 1:-1].set(inner)

    def residual(source):
        def step(_, state):
            b = sweep(*state, source)
            return sweep(b, state[0], source), b

        zeros = jax.numpy.zeros_like(source)
        return (jax.lax.fori_loop(0, 30 * k, step, (zeros, zeros))[0] ** 2).sum()

    return residual


def _forward_substitution_in_jax(k, rng, jax):
    n = round(100 * k**0.5)
    b = jax.numpy.asarray(rng.normal(size=n))

    def norm(low):
        def step(i, x):
            return x.at[i].set((b[i] - jax.numpy.where(np.arange(n) < i, low[i], 0) @ x) / low[i, i])

        x = jax.lax.fori_loop(0, n, step, jax.numpy.zeros(n))
        return x @ x

    return norm


def _recursive_filter_in_jax(k, rng, jax):
    x = rng.normal(size=2000 * k)

    def power(c):
        def step(last, inputs):
            y = c[0] * inputs[0] + c[1] * inputs[1] - c[2] * last[0] - c[3] * last[1]
            return (y, last[0]), y

        return (jax.lax.scan(step, (0.0, 0.0), (x[2:], x[1:-1]))[1] ** 2).sum() / len(x)

    return power


PROGRAMS = [
    *[heat_by_elements, jacobi, yee_grid, forward_substitution, lu_factors, gram_schmidt],
    *[levinson, recursive_filter, epidemic, binomial_tree, product_by_rows, sparse_sweeps],
]
IN_JAX = {
    "jacobi": _jacobi_in_jax,
    "forward_substitution": _forward_substitution_in_jax,
    "recursive_filter": _recursive_filter_in_jax,
}
