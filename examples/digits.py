"""Fit a small neural network, written in plain NumPy, to scikit-learn's 8 x 8 handwritten digits."""

import itertools
import timeit

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fad

LAYERS = (64, 32, 10)
BATCH = 32


def predict(params, images):
    """A score for each of the ten digits."""
    *hidden, (weights, bias) = params
    for w, b in hidden:
        images = np.tanh(images @ w + b)
    return images @ weights + bias


def loss(params, images, labels):
    """Cross-entropy, with a little weight decay."""
    scores = predict(params, images)
    scores = scores - np.max(scores, axis=1, keepdims=True)
    log_probabilities = scores - np.log(np.sum(np.exp(scores), axis=1, keepdims=True))
    decay = sum(np.sum(w**2) for w, _ in params)
    return -np.mean(log_probabilities[np.arange(len(labels)), labels]) + 1e-4 * decay


def step(params, images, labels, rate):
    """One step of gradient descent. Returns the new parameters, and the loss before it."""
    value, gradient = fad.value_and_grad(loss)(params, images, labels)
    return fad.tree.map(lambda p, g: p - rate * g, params, gradient), value


def accuracy(params, images, labels):
    return np.mean(np.argmax(predict(params, images), axis=1) == labels)


def main(epochs=60):
    images, labels = load_digits(return_X_y=True)
    images, held_out, labels, answers = train_test_split(images / 16, labels, random_state=0, stratify=labels)
    rng = np.random.default_rng(0)
    params = [(rng.normal(size=(m, n)) / np.sqrt(m), np.zeros(n)) for m, n in itertools.pairwise(LAYERS)]
    print(f"Fitting a {'-'.join(map(str, LAYERS))} network to {len(labels):,} digits, with {len(answers)} held out")

    compiled_step = fad.jit(step)
    for epoch in range(1, epochs + 1):
        rate, losses = 0.5 * (1 - (epoch - 1) / epochs), []
        for batch in rng.choice(len(labels), (len(labels) // BATCH, BATCH), replace=False):
            params, value = compiled_step(params, images[batch], labels[batch], rate)
            losses.append(value)
        if epoch == 1 or epoch % 10 == 0:
            fit = accuracy(params, images, labels)
            print(f"  epoch {epoch:2}   loss {np.mean(losses):.4f}   training accuracy {fit:.1%}", flush=True)

    def microseconds(f):
        runs = timeit.repeat(lambda: f(params, images[:BATCH], labels[:BATCH], 0.1), number=50, repeat=5)
        return min(runs) / 50 * 1e6

    uncompiled, compiled = microseconds(step), microseconds(compiled_step)
    print(f"Held-out accuracy: {accuracy(params, held_out, answers):.1%}")
    print(f"Time a step: {uncompiled:.0f} µs uncompiled, {compiled:.0f} µs compiled ({uncompiled / compiled:.1f}x)")


if __name__ == "__main__":
    main()
