"""The gradient of a 3-D diffusion problem that `cg` solves, with respect to the conductivity of every cell.

OPENBLAS_NUM_THREADS=1 python -m benchmarks.diffusion [SIDE]      59 unless given, which makes 205,379 unknowns

It prints CPU times as multiples of one plain evaluation, and peak memory for each non-zero of the matrix, at two sizes.
With more threads, the CPU time would include what BLAS spends in waiting.
"""

import sys
import time
import tracemalloc

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

import fad

LEAK = 1e-3  # each cell also loses heat in proportion to its temperature


def faces(side):
    """The two cells of each face between neighbours."""
    cells = np.arange(side**3).reshape(side, side, side)
    return [np.concatenate([np.delete(cells, end, axis).ravel() for axis in range(3)]) for end in (-1, 0)]


def assembled(side):
    (i, j), cells = faces(side), np.arange(side**3)
    places = np.concatenate([i, j, i, j, cells]), np.concatenate([i, j, j, i, cells])

    def matrix(k):
        conductance = (k[i] + k[j]) / 2
        entries = np.concatenate([conductance, conductance, -conductance, -conductance, np.full(len(k), LEAK)])
        return sparse.coo_array((entries, places)).tocsr()

    return matrix


def multiplied(side):
    i, j = faces(side)
    difference = sparse.eye_array(side**3, format="csr")[i] - sparse.eye_array(side**3, format="csr")[j]
    leak = LEAK * sparse.eye_array(side**3)
    return lambda k: (difference.T @ sparse.diags_array((k[i] + k[j]) / 2) @ difference + leak).tocsr()


def matrix_free(side):
    low, high = ([(slice(None),) * axis + (part,) for axis in range(3)] for part in (slice(-1), slice(1, None)))

    def operator(k):
        k = k.reshape(side, side, side)
        conductances = [(k[i] + k[j]) / 2 for i, j in zip(low, high)]

        def outflow(u):
            u = u.reshape(k.shape)
            total = LEAK * u
            for i, j, conductance in zip(low, high, conductances):
                flux = conductance * (u[i] - u[j])
                total[i] += flux
                total[j] -= flux
            return total.ravel()

        return LinearOperator((k.size, k.size), outflow, dtype=float)

    return operator


def problem(make, side):
    rng, matrix = np.random.default_rng(0), make(side)
    source, readings = rng.normal(size=(2, side**3))

    def misfit(logs):
        return np.sum((cg(matrix(np.exp(logs)), source, rtol=1e-8)[0] - readings) ** 2)

    return misfit, 0.3 * rng.normal(size=side**3)


def seconds(f, x):
    start = time.process_time()
    f(x)
    return time.process_time() - start


def bytes_per_entry(make, side):
    misfit, x = problem(make, side)
    tracemalloc.start()
    fad.grad(misfit)(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / (7 * side**3 - 6 * side**2)


def main(side=59):
    for make in assembled, multiplied, matrix_free:
        misfit, x = problem(make, side)
        compiled, direction = fad.jit(fad.grad(misfit)), np.cos(np.arange(len(x)))
        slope = (misfit(x + 1e-3 * direction) - misfit(x - 1e-3 * direction)) / 2e-3
        np.testing.assert_allclose(compiled(x) @ direction, slope, rtol=1e-3)
        rounds = [[seconds(f, x) for f in (misfit, fad.grad(misfit), compiled)] for _ in range(2)]
        plain, uncompiled, jitted = np.min(rounds, axis=0)
        small, large = (bytes_per_entry(make, n) for n in (side // 2, side))
        print(
            f"{make.__name__:12} plain {plain:.2f} s, grad {uncompiled / plain:.1f}x, jit {jitted / plain:.1f}x;"
            f" {large:.0f} bytes an entry, and {small:.0f} at half the side",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
