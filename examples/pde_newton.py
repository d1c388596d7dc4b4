"""Solve the Bratu problem, -Δu = λ exp(u) with u = 0 on the edge, on an L-shaped plate by Newton's method.

The residual is plain NumPy. `fad.sparse_jacobian` finds its pattern and gives the matrix that `spsolve` needs.
"""

import numpy as np
from plotting import panels, picture_path
from scipy.sparse.linalg import spsolve

import fad


def plate(size):
    """Which points of the unit square are on the plate: all but one quarter."""
    y, x = np.indices((size, size))
    return (x < size // 2) | (y < size // 2)


def residual(u, rate):
    """The five-point scheme. Off the plate the equation is u = 0."""
    v, h = np.pad(u, 1), 1 / (len(u) + 1)
    laplacian = (v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:] - 4 * u) / h**2
    return np.where(plate(len(u)), laplacian + rate * np.exp(u), u)


def plot(u, norms, path):
    with panels(path, f"Solution, {u.size:,} unknowns", "Convergence") as (left, right):
        image = left.imshow(np.where(plate(len(u)), u, np.nan), origin="lower", extent=(0, 1, 0, 1), cmap="inferno")
        left.figure.colorbar(image, label="u")
        left.set(xlabel="x", ylabel="y")
        right.semilogy(norms, "o-")
        right.set(xlabel="Newton step", ylabel="largest residual", xticks=range(len(norms)))


def main(size=300, rate=12.0, picture=None):
    jacobian = fad.sparse_jacobian(residual)
    u, norms = np.zeros((size, size)), []
    for step in range(20):
        r = residual(u, rate)
        norms.append(np.abs(r).max())
        print(f"step {step}: largest residual {norms[-1]:.1e}")
        if norms[-1] < 1e-8:
            break
        u -= spsolve(jacobian(u, rate), r.ravel()).reshape(u.shape)
    else:
        raise RuntimeError("Newton's method did not converge; above a critical rate there is no solution")
    print(f"{u.size} unknowns, {jacobian(u, rate).nnz} non-zeros, peak {u.max():.4f}")
    if picture:
        plot(u, norms, picture)
    return u


if __name__ == "__main__":
    main(picture=picture_path())
