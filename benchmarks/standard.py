"""The standard derivative workloads, each written once against a NumPy-like module.

A workload takes a `System` and returns the derivative function and its arguments.
Data are arguments, never closed over, so no system can fold them at compile time.
"""

import itertools

import numpy as onp


def seeded():
    return onp.random.default_rng(0)


def logsumexp(np, a, axis):
    top = np.max(a, axis=axis, keepdims=True)
    return np.log(np.sum(np.exp(a - top), axis=axis, keepdims=True)) + top


def _rosenbrock(np):
    return lambda x: np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


def _mlp(np):
    def loss(params, x, onehot):
        for w, b in params[:-1]:
            x = np.tanh(x @ w + b)
        w, b = params[-1]
        logits = x @ w + b
        return -np.sum((logits - logsumexp(np, logits, -1)) * onehot)

    return loss


def _mlp_inputs(sizes, batch):
    r = seeded()
    params = [((r.normal(size=(m, n)) / m**0.5).astype("f4"), onp.zeros(n, "f4")) for m, n in itertools.pairwise(sizes)]
    onehot = onp.eye(sizes[-1], dtype="f4")[r.integers(sizes[-1], size=batch)]
    return params, r.normal(size=(batch, sizes[0])).astype("f4"), onehot


def rosenbrock_10(s):
    """Call overhead: an optimiser's inner loop on a tiny problem."""
    return s.grad(_rosenbrock(s.np)), (seeded().normal(size=10),)


def rosenbrock_1m(s):
    """Memory traffic: slices and elementwise arithmetic on a million numbers."""
    return s.grad(_rosenbrock(s.np)), (seeded().normal(size=1_000_000),)


def logsumexp_1m(s):
    """Vector exp, and a max whose derivative splits ties."""
    np = s.np
    return s.grad(lambda x: np.sum(logsumexp(np, x, 0))), (seeded().normal(size=1_000_000),)


def logistic(s):
    """Matrix-vector products over a 20,000 x 50 design matrix."""
    np, r = s.np, seeded()

    def loss(w, x, y):
        return np.mean(np.log1p(np.exp(-y * (x @ w)))) + 1e-3 * np.sum(w * w)

    return s.grad(loss), (r.normal(size=50) / 7, r.normal(size=(20_000, 50)), r.choice([-1.0, 1.0], 20_000))


def mlp(s):
    """Matrix products: a float32 784-256-128-10 network on a batch of 256."""
    return s.grad(_mlp(s.np)), _mlp_inputs([784, 256, 128, 10], 256)


def attention(s):
    """Batched products and softmax: 8 heads, 128 tokens, float32."""
    np, r = s.np, seeded()

    def loss(qkv):
        q, k, v = qkv
        scores = q @ np.transpose(k, (0, 2, 1)) * 0.125
        return np.sum((np.exp(scores - logsumexp(np, scores, -1)) @ v) ** 2)

    return s.grad(loss), ([r.normal(size=(8, 128, 64)).astype("f4") for _ in range(3)],)


def gmm(s):
    """A Gaussian mixture's log-likelihood: 2,000 points, 25 components, 10 dimensions."""
    np, r = s.np, seeded()

    def loglik(params, x):
        alpha, mu, q = params
        z = (x[:, None, :] - mu[None]) * np.exp(q)[None]
        inner = alpha + np.sum(q, axis=1) - 0.5 * np.sum(z * z, axis=2)
        return np.sum(logsumexp(np, inner, 1)) - x.shape[0] * np.sum(logsumexp(np, alpha, 0))

    params = [r.normal(size=25), r.normal(size=(25, 10)), r.normal(size=(25, 10)) / 10]
    return s.grad(loglik), (params, r.normal(size=(2000, 10)))


def lennard_jones(s):
    """Forces on 512 atoms: broadcasts into reductions."""
    np = s.np

    def energy(x, eye):
        d = x[:, None, :] - x[None, :, :]
        inv6 = 1.0 / (np.sum(d * d, axis=2) + eye) ** 3
        return 2.0 * np.sum((inv6 * inv6 - inv6) * (1.0 - eye))

    grid = onp.indices((8, 8, 8)).reshape(3, -1).T * 1.2
    return s.grad(energy), (grid + seeded().normal(size=grid.shape) / 20, onp.eye(512))


def lorenz_rk4(s):
    """A long chain of tiny operations: 100 Runge-Kutta steps of a 3-variable system."""
    np = s.np

    def loss(p, y0):
        def rate(y):
            return np.stack([p[0] * (y[1] - y[0]), y[0] * (p[1] - y[2]) - y[1], y[0] * y[1] - p[2] * y[2]])

        def step(y, _):
            k1 = rate(y)
            k2 = rate(y + 0.005 * k1)
            k3 = rate(y + 0.005 * k2)
            k4 = rate(y + 0.01 * k3)
            return y + 0.01 / 6 * (k1 + 2.0 * k2 + 2.0 * k3 + k4)

        return np.sum(s.loop(step, y0, length=100) ** 2)

    return s.grad(loss), (onp.array([10.0, 28.0, 8 / 3]), onp.ones(3))


def reaction_diffusion(s):
    """A stencil: 20 steps on a periodic 128 x 128 grid."""
    np = s.np

    def loss(u0):
        def step(u, _):
            around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
            return u + 0.1 * (around - 4.0 * u) + 0.01 * u * (1.0 - u)

        return np.sum(s.loop(step, u0, length=20) ** 2)

    return s.grad(loss), (seeded().random((128, 128)),)


def embedding(s):
    """Gather, and its scatter-add: 50,000 rated pairs over a 5,000 x 16 table."""
    np, r = s.np, seeded()

    def loss(table, i, j, rating):
        return np.sum((np.sum(table[i] * table[j], axis=1) - rating) ** 2)

    i, j = r.integers(5000, size=(2, 50_000))
    return s.grad(loss), (r.normal(size=(5000, 16)), i, j, r.normal(size=50_000))


def hvp_100k(s):
    """Forward over reverse: a Hessian-vector product."""
    r, gradient = seeded(), s.grad(_rosenbrock(s.np))
    return lambda x, v: s.jvp(gradient, (x,), (v,))[1], (r.normal(size=100_000), r.normal(size=100_000))


def curve_fit_jacobian(s):
    """Forward mode, batched: the 2,000 x 8 Jacobian of a two-peak model."""
    np = s.np

    def model(b, t):
        peaks = b[2] * np.exp(-(((t - b[3]) / b[4]) ** 2)) + b[5] * np.exp(-(((t - b[6]) / b[7]) ** 2))
        return b[0] * np.exp(-b[1] * t) + peaks

    return s.jacfwd(model), (onp.array([97.0, 0.01, 100, 65, 20, 70, 178, 16.5]), onp.linspace(1, 250, 2000))


def per_example_grads(s):
    """Batching over reverse: one gradient for each of 128 examples."""
    return s.vmap(s.grad(_mlp(s.np)), in_axes=(None, 0, 0)), _mlp_inputs([64, 32, 10], 128)


WORKLOADS = [
    rosenbrock_10,
    rosenbrock_1m,
    logsumexp_1m,
    logistic,
    mlp,
    attention,
    gmm,
    lennard_jones,
    lorenz_rk4,
    reaction_diffusion,
    embedding,
    hvp_100k,
    curve_fit_jacobian,
    per_example_grads,
]
