"""Learn which letter follows which, from the help text that comes with Python."""

import re
from pydoc_data.topics import topics

import numpy as np
from plotting import panels, picture_path

import fad

ALPHABET = " abcdefghijklmnopqrstuvwxyz"
optimiser = fad.optim.adam(0.3)


def letters(length):
    text = re.sub("[^a-z]+", " ", " ".join(topics.values()).lower())
    return np.array([ALPHABET.index(letter) for letter in text[:length]])


def loss(logits, text):
    """Bits a letter. Row i of `logits` scores the letter that follows letter i."""
    return fad.nn.cross_entropy(logits[text[:-1]], text[1:]) / np.log(2)


@fad.jit
def step(logits, state, text):
    value, gradient = fad.value_and_grad(loss)(logits, text)
    return value, *optimiser.update(gradient, state, logits)


def main(picture, length=50_000, steps=150):
    text, size = letters(length), len(ALPHABET)
    logits, losses = np.zeros((size, size)), np.empty(steps)
    state = optimiser.init(logits)
    for i in range(steps):
        losses[i], logits, state = step(logits, state, text)
    probabilities = fad.nn.softmax(logits)

    # This model is simple enough to check: the best probabilities are the frequencies of the pairs.
    counts = np.zeros((size, size))
    np.add.at(counts, (text[:-1], text[1:]), 1)
    least = -np.mean(np.log2(counts[text[:-1], text[1:]] / counts.sum(axis=1)[text[:-1]]))
    print(f"{losses[-1]:.3f} bits a letter; counting gives {least:.3f}")

    rng, sample = np.random.default_rng(0), [0]
    for _ in range(70):
        sample.append(rng.choice(size, p=probabilities[sample[-1]]))
    print("A sample:" + "".join(ALPHABET[i] for i in sample))

    with panels(picture, "Training loss", "The chance of the next letter") as (left, right):
        left.plot(losses, label="Adam")
        left.axhline(least, color="k", linestyle="--", linewidth=1, label="counting")
        left.set(xlabel="step", ylabel="bits a letter")
        right.imshow(probabilities, cmap="Blues", aspect="auto")
        right.set_xticks(range(size), ALPHABET.replace(" ", "_"), fontsize=7)
        right.set_yticks(range(size), ALPHABET.replace(" ", "_"), fontsize=7)
        right.set(xlabel="next letter", ylabel="letter")
    return losses[-1], least


if __name__ == "__main__":
    main(picture_path())
