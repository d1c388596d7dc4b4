"""1,000 steps of variational inference that draw their own noise, compiled by fad and by JAX.

    python -m benchmarks.variational

A Gaussian with a diagonal covariance is fitted to the posterior of a logistic regression, by Adam. fad draws from a
NumPy generator, and JAX splits its keys. Their numbers differ, so the fits are compared to within their noise. The exit
status is 1 if they disagree.
"""

import sys
import time

import numpy as onp

STEPS = 1000
#: name -> observations, coefficients, draws in a step, and the size of a minibatch
CASES = {"small": (100, 5, 1, None), "medium": (500, 20, 8, None), "minibatch": (20_000, 50, 16, 128)}


def adam_step(np, grad, data, noise, rows, i, state):
    def loss(params):
        mean, log_scale = params
        weights = mean + np.exp(log_scale) * noise
        x, signs = data if rows is None else (data[0][rows], data[1][rows])
        fit = np.sum(np.logaddexp(0.0, -signs[:, None] * (x @ weights.T))) * len(data[0]) / len(x)
        return (fit + 0.5 * np.sum(weights**2)) / len(noise) - np.sum(log_scale)

    params, first, second = state
    slope = grad(loss)(params)
    first, second = 0.9 * first + 0.1 * slope, 0.99 * second + 0.01 * slope**2
    rate = 0.05 * (1 - i / STEPS)
    return params - rate * first / (np.sqrt(second) + 1e-8), first, second


def with_fad(data, start, draws, batch):
    import fad

    @fad.jit
    def fit(data, start, rng):
        def step(i, state):
            noise = rng.standard_normal((draws, start.shape[1]))
            rows = batch and rng.integers(len(data[0]), size=batch)
            return adam_step(onp, fad.grad, data, noise, rows, i, state)

        return fad.fori_loop(0, STEPS, step, (start, 0 * start, 0 * start))[0]

    return lambda seed: fit(data, start, onp.random.default_rng(seed))


def with_jax(data, start, draws, batch):
    import jax

    jax.config.update("jax_enable_x64", True)
    data = tuple(map(jax.numpy.asarray, data))

    @jax.jit
    def fit(data, start, key):
        def step(i, carry):
            key, *subkeys = jax.random.split(carry[0], 3 if batch else 2)
            noise = jax.random.normal(subkeys[0], (draws, start.shape[1]))
            rows = batch and jax.random.randint(subkeys[1], (batch,), 0, len(data[0]))
            return key, adam_step(jax.numpy, jax.grad, data, noise, rows, i, carry[1])

        return jax.lax.fori_loop(0, STEPS, step, (key, (start, 0 * start, 0 * start)))[1][0]

    return lambda seed: onp.asarray(fit(data, start, jax.random.key(seed)))


def seconds(fit, seed):
    start = time.perf_counter()
    fit(seed)
    return time.perf_counter() - start


def main():
    print(
        "| Case | fad.jit, ms | jax.jit, ms | Speed-up | First call of fad.jit, ms | Of jax.jit, ms |\n|---"
        + "|--:" * 5
        + "|"
    )
    agree = True
    for name, (n, size, draws, batch) in CASES.items():
        rng = onp.random.default_rng(0)
        x = rng.normal(size=(n, size))
        data = x, onp.sign(x @ rng.normal(size=size) / size**0.5 + rng.logistic(size=n))
        start = onp.stack([onp.zeros(size), onp.full(size, -2.0)])
        fits = [make(data, start, draws, batch) for make in (with_fad, with_jax)]
        first = [1e3 * seconds(fit, 0) for fit in fits]
        ours, theirs = (1e3 * min(seconds(fit, seed) for seed in range(7)) for fit in fits)
        print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f}x | {first[0]:.0f} | {first[1]:.0f} |")
        a, b = (onp.array([fit(seed) for seed in range(8)]) for fit in fits)
        error = onp.sqrt((a.var(0, ddof=1) + b.var(0, ddof=1)) / len(a))
        if not onp.mean(((a.mean(0) - b.mean(0)) / error) ** 2) < 4:
            print(f"! {name}: the fits DISAGREE")
            agree = False
    return int(not agree)


if __name__ == "__main__":
    sys.exit(main())
