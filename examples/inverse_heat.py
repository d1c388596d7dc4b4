"""Recover how well each part of a rod conducts heat from thermometers, through a simulation that works in place."""

import numpy as np
from plotting import panels, picture_path

import fad

NOISE = 0.001


def simulate(conductivity, steps):
    """The temperature of each cell of a cold rod after every tenth step, with one end held hot and the other cold."""
    u = np.zeros(len(conductivity) + 1)
    u[0] = 1.0
    history = np.empty((steps // 10, len(u)))
    for step in range(steps):
        flux = conductivity * (u[1:] - u[:-1])
        u[1:-1] += 0.2 * (flux[1:] - flux[:-1])
        if step % 10 == 9:
            history[step // 10] = u
    return history


def misfit(logs, readings):
    """Half of chi squared, and a penalty on roughness for what the thermometers on every third cell cannot see."""
    predicted = simulate(np.exp(logs), 10 * len(readings))[:, ::3]
    return 0.5 * np.sum(((predicted - readings) / NOISE) ** 2) + 20 * np.sum(np.diff(logs) ** 2)


def main(picture, cells=24, steps=400):
    x = (np.arange(cells) + 0.5) / cells
    truth = 1 - 0.6 * np.exp(-(((x - 0.35) / 0.15) ** 2)) + 0.5 * np.exp(-(((x - 0.7) / 0.15) ** 2))
    readings = simulate(truth, steps)[:, ::3]
    readings += NOISE * np.random.default_rng(0).normal(size=readings.shape)

    stable = [(None, np.log(2.5))] * cells  # past this, the explicit steps blow up
    found = np.exp(fad.optim.minimize(misfit, np.zeros(cells), (readings,), bounds=stable, progress=True).x)
    print(f"Largest error in the conductivity: {np.max(abs(found / truth - 1)):.1%}")

    with panels(picture, "Thermometers, and the fitted simulation", "Conductivity") as (left, right):
        times = np.arange(10, steps + 1, 10)
        left.plot(times, readings[:, 1:-1], ".", color="gray", markersize=4)
        left.plot(times, simulate(found, steps)[:, 3:-1:3], "C0", linewidth=1)
        left.set(xlabel="step", ylabel="temperature")
        right.plot(x, truth, "k--", linewidth=1, label="truth")
        right.plot(x, np.ones(cells), ":", color="gray", label="first guess")
        right.plot(x, found, "o", markersize=4, label="recovered")
        right.set(xlabel="position along the rod")
    return found, truth


if __name__ == "__main__":
    main(picture_path())
