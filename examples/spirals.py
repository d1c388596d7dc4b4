"""Separate three interleaved spirals with a small network and Adam."""

import itertools

import numpy as np
from plotting import panels, picture_path

import fad

LAYERS = (2, 32, 32, 3)
optimiser = fad.optim.adam(0.01)


def spirals(rng, n):
    labels, radius = rng.integers(3, size=n), rng.uniform(0.1, 1, n)
    angle = 2 * np.pi * labels / 3 + 7 * radius + 0.25 * rng.normal(size=n)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]), labels


def scores(params, x):
    for w, b in params[:-1]:
        x = np.tanh(x @ w + b)
    w, b = params[-1]
    return x @ w + b


def loss(params, x, labels):
    return fad.nn.cross_entropy(scores(params, x), labels)


@fad.jit
def step(params, state, x, labels):
    value, gradient = fad.value_and_grad(loss)(params, x, labels)
    return value, *optimiser.update(gradient, state, params)


def main(picture, steps=600):
    rng = np.random.default_rng(0)
    (x, labels), (held_out, answers) = spirals(rng, 450), spirals(rng, 450)
    params = [(rng.normal(size=(m, n)) / np.sqrt(m), np.zeros(n)) for m, n in itertools.pairwise(LAYERS)]
    state, losses = optimiser.init(params), np.empty(steps)
    for i in range(steps):
        losses[i], params, state = step(params, state, x, labels)
    accuracy = np.mean(scores(params, held_out).argmax(axis=1) == answers)
    print(f"Held-out accuracy: {accuracy:.1%}")

    grid = np.stack(np.meshgrid(*[np.linspace(-1.1, 1.1, 200)] * 2), axis=-1)
    colours = np.array([[0.12, 0.47, 0.71], [1.0, 0.5, 0.05], [0.17, 0.63, 0.17]])
    with panels(picture, "Training loss", "Predicted classes and held-out points") as (left, right):
        left.semilogy(losses)
        left.set(xlabel="step", ylabel="cross-entropy")
        right.imshow(colours[scores(params, grid).argmax(axis=-1)], extent=(-1.1, 1.1) * 2, origin="lower", alpha=0.25)
        right.scatter(*held_out.T, c=colours[answers], s=6)
    return accuracy


if __name__ == "__main__":
    main(picture_path())
