"""Workloads that each depend on one of the compiler's passes: loop fission, fusion by rows, and inline eigenvalues."""

from benchmarks.standard import seeded


def gru(s):
    """Products in a scan: a gated recurrent network over 40 steps, a batch of 32 and 128 hidden units, float32."""
    np, r = s.np, seeded()

    def loss(params, h, xs):
        reading, gating, mixing = params

        def step(h, x):
            given = x @ reading
            update, reset = np.split(s.special.expit(given[:, :256] + h @ gating), 2, axis=1)
            h = (1 - update) * h + update * np.tanh(given[:, 256:] + (reset * h) @ mixing)
            return h, h

        return np.sum(s.scan(step, h, xs)[1] ** 2)

    def draw(*shape):
        return (r.normal(size=shape) / shape[0] ** 0.5).astype("f4")

    return s.grad(loss), ([draw(40, 384), draw(128, 256), draw(128, 128)], draw(32, 128), draw(40, 32, 40))


def vocabulary_loss(s):
    """Reductions along rows, beyond the cache: the cross-entropy of 1,024 tokens over 3,000 words, float32."""
    np, r = s.np, seeded()

    def loss(logits, labels):
        return -np.mean(np.take_along_axis(s.special.log_softmax(logits, axis=1), labels[:, None], axis=1))

    return s.grad(loss), (r.normal(size=(1024, 3000)).astype("f4"), r.integers(3000, size=1024))


def principal_stretches(s):
    """Tiny eigenproblems: the logarithmic strain energy of 3,000 deformation gradients."""
    np = s.np

    def energy(f):
        return np.sum(np.log(np.linalg.eigvalsh(f @ np.swapaxes(f, 1, 2) + np.eye(3))) ** 2)

    return s.grad(energy), (seeded().normal(size=(3000, 3, 3)),)


WORKLOADS = [gru, vocabulary_loss, principal_stretches]
