"""Fit a damped oscillation to noisy readings, with error bars from the Jacobian."""

import numpy as np
from plotting import panels, picture_path
from scipy.optimize import least_squares

import fad

NAMES = ("amplitude", "decay", "frequency", "phase")
TRUTH = np.array([2.0, 0.35, 3.0, 0.6])
NOISE = 0.25


def model(params, t):
    amplitude, decay, frequency, phase = params
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


def residuals(params, t, y):
    return (model(params, t) - y) / NOISE


def readings(n):
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 6, n))
    return t, model(TRUTH, t) + NOISE * rng.normal(size=n)


def main(picture, n=40):
    t, y = readings(n)
    fit = least_squares(residuals, [1.0, 0.1, 2.8, 0.0], jac=fad.jacobian(residuals), args=(t, y))
    covariance = np.linalg.inv(fit.jac.T @ fit.jac)
    for name, value, error, truth in zip(NAMES, fit.x, np.sqrt(np.diag(covariance)), TRUTH):
        print(f"{name:>9} = {value:.3f} ± {error:.3f}   (truth {truth})")

    # To first order, the curve's variance is J C Jᵀ.
    grid = np.linspace(0, 6, 300)
    curve, jacobian = fad.value_and_jacobian(model)(fit.x, grid)
    spread = np.sqrt(np.sum(jacobian @ covariance * jacobian, axis=1))

    with panels(picture, "A damped oscillation") as (axes,):
        axes.errorbar(t, y, NOISE, fmt=".", color="gray", linewidth=0.8, label="readings")
        axes.fill_between(grid, curve - 2 * spread, curve + 2 * spread, alpha=0.3, label="two standard errors")
        axes.plot(grid, curve, label="fit")
        axes.plot(grid, model(TRUTH, grid), "k--", linewidth=1, label="truth")
        axes.set(xlabel="time", ylabel="displacement", ylim=(-2.1, 3))
    return fit.x, covariance


if __name__ == "__main__":
    main(picture_path())
