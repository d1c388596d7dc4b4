"""Fit the four rates of a predator-prey model to noisy counts, with error bars from the Jacobian of the solution."""

import numpy as np
from plotting import panels, picture_path
from scipy.optimize import least_squares

import fad

NAMES = ("prey births", "predation", "predator deaths", "predator births")
TRUE_RATES = np.array([1.1, 0.4, 0.4, 0.1])
START, NOISE = np.array([10.0, 5.0]), 0.15


def slope(y, t, rates):
    prey, predators = y
    a, b, c, d = rates
    return np.array([a * prey - b * prey * predators, d * prey * predators - c * predators])


def log_counts(rates, times):
    return np.log(fad.solvers.odeint(slope, START, times, rates))


def fit(times, counts):
    """The best rates, and their covariance `s² (JᵀJ)⁻¹`."""

    def residuals(rates):
        return np.ravel(log_counts(rates, times) - np.log(counts))

    best = least_squares(fad.jit(residuals), [1.0, 0.35, 0.45, 0.12], jac=fad.jit(fad.jacobian(residuals)))
    variance = np.sum(best.fun**2) / (best.fun.size - best.x.size)
    return best.x, variance * np.linalg.inv(best.jac.T @ best.jac)


def plot(path, times, counts, rates, covariance):
    fine = np.linspace(times[0], 1.5 * times[-1], 400)
    curves, jacobian = fad.value_and_jacobian(log_counts)(rates, fine)
    spread = 2 * np.sqrt(np.einsum("tsi,ij,tsj->ts", jacobian, covariance, jacobian))
    with panels(path, "Counts, the fitted model, and two standard errors about it") as (axes,):
        for i, name in enumerate(["prey", "predators"]):
            axes.plot(times, counts[:, i], ".", color=f"C{i}")
            axes.plot(fine, np.exp(curves[:, i]), color=f"C{i}", linewidth=1, label=name)
            axes.fill_between(fine, *np.exp([curves[:, i] - spread[:, i], curves[:, i] + spread[:, i]]), alpha=0.3)
        axes.set(xlabel="time", ylabel="count")


def main(path=None, n_times=25):
    times = np.linspace(0, 20, n_times)
    counts = np.exp(log_counts(TRUE_RATES, times) + NOISE * np.random.default_rng(0).normal(size=(n_times, 2)))
    rates, covariance = fit(times, counts)
    for name, rate, error, truth in zip(NAMES, rates, np.sqrt(np.diag(covariance)), TRUE_RATES, strict=True):
        print(f"{name:16} {rate:.3f} ± {error:.3f}   (true {truth})")
    if path:
        plot(path, times, counts, rates, covariance)


if __name__ == "__main__":
    main(picture_path())
