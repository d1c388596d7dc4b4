"""Choose a Gaussian process's hyperparameters by the gradient of its marginal likelihood."""

import numpy as np
from plotting import panels, picture_path
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

import fad


def kernel(logs, a, b):
    length, scale = np.exp(logs["length"]), np.exp(logs["scale"])
    return scale**2 * np.exp(-0.5 * cdist(a / length, b / length, "sqeuclidean"))


def factorise(logs, x):
    covariance = kernel(logs, x, x)
    covariance[np.diag_indices(len(x))] += np.exp(2 * logs["noise"])
    return cho_factor(covariance)


def negative_log_likelihood(logs, x, y):
    factor = factorise(logs, x)
    return 0.5 * y @ cho_solve(factor, y) + np.sum(np.log(np.diag(factor[0]))) + 0.5 * len(y) * np.log(2 * np.pi)


def predict(logs, x, y, new):
    """The posterior mean and standard deviation."""
    factor, cross = factorise(logs, x), kernel(logs, x, new)
    variance = np.exp(2 * logs["scale"]) - np.sum(cross * cho_solve(factor, cross), axis=0)
    return cross.T @ cho_solve(factor, y), np.sqrt(variance)


def readings(n):
    rng = np.random.default_rng(0)
    x = rng.uniform(-4, 4, (n, 1))
    return x, np.sin(2 * x[:, 0]) + 0.3 * x[:, 0] + 0.2 * rng.normal(size=n)


def main(picture, n=50):
    x, y = readings(n)
    guess = {"length": -2.0, "scale": 0.0, "noise": -3.0}  # logarithms, which keeps all three positive
    best = fad.optim.minimize(negative_log_likelihood, guess, (x, y), progress=True).x
    print(", ".join(f"{name} {np.exp(value):.3f}" for name, value in best.items()))

    grid = np.linspace(-5, 5, 300)
    with panels(picture, "The first guess", "The most likely hyperparameters") as row:
        for axes, logs in zip(row, (guess, best)):
            mean, spread = predict(logs, x, y, grid[:, None])
            axes.fill_between(grid, mean - 2 * spread, mean + 2 * spread, alpha=0.3, label="two standard deviations")
            axes.plot(grid, mean, label="posterior mean")
            axes.plot(x, y, "k.")
            axes.set(xlabel="x", ylim=(-3.5, 4))
    return best


if __name__ == "__main__":
    main(picture_path())
