"""Find the stiffest cantilever that a given amount of material can make, through a finite-element model."""

import numpy as np
from plotting import panels, picture_path
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

import fad

FRACTION = 0.4  # of the rectangle that may be filled
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def square_stiffness(poisson=0.3):
    """The 8 x 8 matrix of a unit square in plane stress, by Gauss's rule of four points."""
    elasticity = np.array([[1, poisson, 0], [poisson, 1, 0], [0, 0, (1 - poisson) / 2]]) / (1 - poisson**2)
    signs, total = 2 * CORNERS - 1, np.zeros((8, 8))
    for point in signs / np.sqrt(3):
        dx, dy = (signs * (1 + signs * point)[:, ::-1] / 2).T  # the slopes of the four shape functions
        strain = np.zeros((3, 8))
        strain[0, ::2], strain[1, 1::2], strain[2, ::2], strain[2, 1::2] = dx, dy, dy, dx
        total += strain.T @ elasticity @ strain / 4
    return total


def density(design):
    """Smoothing the design rules out features as small as one element."""
    return ndimage.gaussian_filter(design, 1.0)


def compliance(design):
    """How far the middle of the right edge sinks under a unit load, when the left edge is held."""
    width, height = design.shape
    nodes = np.arange((width + 1) * (height + 1)).reshape(width + 1, height + 1)
    corners = np.stack([nodes[i : width + i, j : height + j].ravel() for i, j in CORNERS], axis=1)
    unknowns = (2 * corners[:, :, None] + [0, 1]).reshape(-1, 8)

    modulus = 1e-6 + density(design).ravel() ** 3  # the cube makes half-filled elements a bad bargain
    entries = np.outer(modulus, square_stiffness()).ravel()
    stiffness = sparse.coo_array((entries, (np.repeat(unknowns, 8, axis=1).ravel(), np.tile(unknowns, 8).ravel())))

    load = np.zeros(2 * nodes.size)
    load[2 * nodes[-1, height // 2] + 1] = -1
    free = slice(2 * (height + 1), None)
    return load[free] @ spsolve(stiffness.tocsc()[free, free], load[free])


def improved(design, gradient):
    """Move material to where it saves the most, at a price that a bisection sets so that the amount stays the same."""
    low, high = 1e-9, 1e9
    while high > 1.0001 * low:
        price = np.sqrt(low * high)
        moved = np.clip(design * np.sqrt(np.maximum(-gradient, 0) / price), design - 0.2, design + 0.2).clip(1e-3, 1)
        low, high = (price, high) if density(moved).mean() > FRACTION else (low, price)
    return moved


def main(picture, shape=(100, 50), steps=80):
    design, history, evaluate = np.full(shape, FRACTION), [], fad.jit(fad.value_and_grad(compliance))
    for step in range(steps):
        value, gradient = evaluate(design)
        history.append(value)
        design = improved(design, gradient)
        if step % 20 == 0:
            print(f"step {step}: compliance {value:.1f}")
    print(f"It is {history[0] / history[-1]:.1f} times as stiff as the same material spread evenly")

    with panels(picture, "Held on the left, loaded on the right", "Compliance") as (left, right):
        left.imshow(density(design).T, cmap="gray_r", origin="lower", vmin=0, vmax=1)
        left.set(xticks=[], yticks=[])
        right.plot(history)
        right.set(xlabel="step", ylim=0)
    return design, history


if __name__ == "__main__":
    main(picture_path())
