"""Train a small convolutional network on scikit-learn's 8 x 8 digits, and ask which pixels it relies on."""

import numpy as np
from plotting import panels, picture_path
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fad
from fad import nn

SHAPES = [(8, 1, 3, 3), (16, 8, 3, 3), (10, 64)]
BATCH = 32
optimiser = fad.optim.adam(0.01)


def scores(params, x):
    *filters, (weights, bias) = params
    for w, b in filters:
        x = nn.max_pool2d(nn.relu(nn.conv2d(x, w, padding="same") + b[:, None, None]), 2)
    return x.reshape(len(x), -1) @ weights.T + bias


def loss(params, images, labels):
    return nn.cross_entropy(scores(params, images), labels)


@fad.jit
def step(params, state, images, labels):
    return optimiser.update(fad.grad(loss)(params, images, labels), state, params)


def main(picture, epochs=15):
    digits = load_digits()
    images, held_out, labels, answers = train_test_split(digits.images[:, None] / 16, digits.target, random_state=0)
    rng = np.random.default_rng(0)
    params = [(rng.normal(size=shape) * np.sqrt(2 / np.prod(shape[1:])), np.zeros(shape[0])) for shape in SHAPES]
    state, accuracies = optimiser.init(params), []
    for epoch in range(1, epochs + 1):
        for batch in rng.choice(len(labels), (len(labels) // BATCH, BATCH), replace=False):
            params, state = step(params, state, images[batch], labels[batch])
        accuracies.append(np.mean(scores(params, held_out).argmax(axis=1) == answers))
        print(f"epoch {epoch:2}   held-out accuracy {accuracies[-1]:.1%}", flush=True)

    # The same gradient, by the images and not the weights: more ink on a red pixel raises the digit's score.
    samples = np.stack([held_out[answers == digit][0] for digit in range(10)])
    saliency = fad.grad(lambda x: np.trace(scores(params, x)))(samples)

    def tiled(ten):
        return np.block([list(row) for row in np.pad(ten[:, 0], [(0, 0), (1, 1), (1, 1)]).reshape(2, 5, 10, 10)])

    with panels(picture, "Held-out digits", "The gradient of each digit's score") as (left, right):
        left.imshow(tiled(samples), cmap="gray_r")
        right.imshow(tiled(saliency), cmap="bwr", vmin=-abs(saliency).max(), vmax=abs(saliency).max())
        left.axis("off")
        right.axis("off")
    return accuracies[-1]


if __name__ == "__main__":
    main(picture_path())
