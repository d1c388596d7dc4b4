"""Workloads whose time goes into matrices: many small factorisations, a few large ones, and a network's products."""

import numpy as onp

from benchmarks.standard import logsumexp, seeded


def sensor_fusion(s):
    """Small matrices: 1,500 tracks, each with a 5 x 5 covariance to invert, update and factor."""
    np, r = s.np, seeded()

    def cost(params, priors, residuals):
        gain, log_noise = params
        posterior = np.linalg.inv(np.linalg.inv(priors) + gain.T @ (np.exp(-log_noise)[:, None] * gain))
        factor = np.linalg.cholesky(posterior)
        whitened = np.linalg.solve(factor, residuals[..., None])
        return 0.5 * np.sum(whitened**2) + 0.5 * np.sum(np.linalg.slogdet(posterior)[1])

    roots = r.normal(size=(1500, 5, 5))
    priors = roots @ roots.transpose(0, 2, 1) + onp.eye(5)
    return s.grad(cost), ([r.normal(size=(3, 5)), r.normal(size=3)], priors, r.normal(size=(1500, 5)))


def spatial_lag(s):
    """Large matrices: a spatial autoregression on 220 regions over 40 periods, with correlated errors."""
    np, r = s.np, seeded()

    def cost(params, eye, weights, distances, drivers, observed):
        coupling, log_range = params
        system = eye - coupling[:, None] * weights
        errors = observed - np.linalg.solve(system, drivers)
        factor = np.linalg.cholesky(np.exp(-distances * np.exp(-log_range)) + 0.1 * eye)
        whitened = s.linalg.solve_triangular(factor, errors, lower=True)
        log_volume = np.sum(np.log(np.diag(factor))) - np.linalg.slogdet(system)[1]
        return 0.5 * np.sum(whitened**2) + observed.shape[1] * log_volume

    places = r.random((220, 2))
    distances = onp.linalg.norm(places[:, None] - places, axis=-1)
    weights = onp.exp(-20 * distances) / onp.exp(-20 * distances).sum(1, keepdims=True)
    params = [r.uniform(0.2, 0.6, 220), onp.array([-1.5])]
    return s.grad(cost), (params, onp.eye(220), weights, distances, *r.normal(size=(2, 220, 40)))


def gated_network(s):
    """A network: three residual blocks with layer norm and a gate, 200 rows of width 144, 37 classes, float32."""
    np, r = s.np, seeded()

    def loss(params, x, onehot):
        for gain, up, gate, down in params[:-1]:
            centred = x - np.mean(x, axis=1, keepdims=True)
            h = centred / np.sqrt(np.mean(centred**2, axis=1, keepdims=True) + 1e-5) * gain
            x = x + (np.tanh(h @ gate) * (h @ up)) @ down
        logits = x @ params[-1]
        return -np.sum((logits - logsumexp(np, logits, 1)) * onehot)

    def weights(m, n):
        return (r.normal(size=(m, n)) / m**0.5).astype("f4")

    blocks = [[onp.ones(144, "f4"), weights(144, 360), weights(144, 360), weights(360, 144)] for _ in range(3)]
    onehot = onp.eye(37, dtype="f4")[r.integers(37, size=200)]
    return s.grad(loss), ([*blocks, weights(144, 37)], r.normal(size=(200, 144)).astype("f4"), onehot)


WORKLOADS = [sensor_fusion, spatial_lag, gated_network]
