"""Workloads from five more fields, written like those of `standard`, to show whether speed carries over."""

import numpy as onp

from benchmarks.standard import logsumexp, seeded


def basket_greeks(s):
    """Finance: the sensitivities of a call on 6 correlated assets, over 100,000 Monte Carlo paths."""
    np, r = s.np, seeded()

    def price(market, mixing, noise):
        spot, volatility, rate = market
        final = spot * np.exp(rate - 0.5 * volatility**2 + volatility * (noise @ mixing))
        gain = np.mean(final, axis=1) - 100.0
        return np.sum(np.exp(-rate)) * np.mean(np.where(gain > 0, gain, 0.0))

    market = [r.uniform(90, 110, 6), r.uniform(0.1, 0.4, 6), onp.array([0.03])]
    mixing = onp.linalg.cholesky(0.3 + 0.7 * onp.eye(6)).T.copy()
    return s.grad(price), (market, mixing, r.normal(size=(100_000, 6)))


def deblur(s):
    """Imaging: a 3 x 3 blur undone under a total-variation prior, on 512 x 512 pixels in float32."""
    np, r = s.np, seeded()

    def objective(image, observed):
        rows = image[:-2] + 2.0 * image[1:-1] + image[2:]
        blurred = (rows[:, :-2] + 2.0 * rows[:, 1:-1] + rows[:, 2:]) / 16.0
        down, across = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
        return np.sum((blurred - observed) ** 2) + 0.05 * np.sum(np.sqrt(down**2 + across**2 + 1e-3))

    return s.grad(objective), (r.random((512, 512), "f4"), r.random((510, 510), "f4"))


def hidden_markov(s):
    """Sequence analysis: the forward algorithm over 300 observations, with 12 Gaussian states."""
    np, r = s.np, seeded()

    def loglik(params, observations):
        logits, means = params
        transition = logits - logsumexp(np, logits, 1)

        def step(alpha, y):
            return logsumexp(np, alpha[:, None] + transition, 0)[0] - 0.5 * (y - means) ** 2

        return np.sum(logsumexp(np, s.loop(step, transition[0], observations), 0))

    return s.grad(loglik), ([r.normal(size=(12, 12)), r.normal(size=12)], r.normal(size=300))


def arm_trajectory(s):
    """Robotics: a 7-joint planar arm follows a path of 4,000 points smoothly."""
    np, r = s.np, seeded()

    def cost(angles, lengths, path):
        heading = x = y = 0.0
        for joint in range(7):
            heading = heading + angles[:, joint]
            x, y = x + lengths[joint] * np.cos(heading), y + lengths[joint] * np.sin(heading)
        miss = (x - path[:, 0]) ** 2 + (y - path[:, 1]) ** 2
        return np.sum(miss) + 0.1 * np.sum((angles[2:] - 2.0 * angles[1:-1] + angles[:-2]) ** 2)

    return s.grad(cost), (r.normal(size=(4000, 7)), r.uniform(0.2, 1, 7), r.normal(size=(4000, 2)))


def cloth(s):
    """Graphics: the forces in a 100 x 100 mesh of springs, given as a list of edges."""
    np, r = s.np, seeded()

    def energy(points, first, second, rest):
        length = np.sqrt(np.sum((points[first] - points[second]) ** 2, axis=1))
        return 50.0 * np.sum((length - rest) ** 2) + 9.8 * np.sum(points[:, 2])

    node = onp.arange(10_000).reshape(100, 100)
    first = onp.concatenate([node[:-1], node[:, :-1], node[:-1, :-1]], axis=None)
    second = onp.concatenate([node[1:], node[:, 1:], node[1:, 1:]], axis=None)
    flat = onp.indices((100, 100, 1), float).reshape(3, -1).T
    rest = onp.linalg.norm(flat[first] - flat[second], axis=1)
    return s.grad(energy), (onp.ascontiguousarray(flat + r.normal(size=flat.shape) / 10), first, second, rest)


WORKLOADS = [basket_greeks, deblur, hidden_markov, arm_trajectory, cloth]
