"""Every way to take a first derivative, for tests that must hold in all of them."""

import pytest

import fad

MODES = {
    "reverse": fad.jacrev,
    "forward": fad.jacfwd,
    **{
        f"{name}, {backend}": lambda f, jacobian=jacobian, backend=backend: fad.jit(jacobian(f), backend=backend)
        for name, jacobian in {"reverse": fad.jacrev, "forward": fad.jacfwd}.items()
        for backend in ("numpy", "llvm")
    },
}


def modes(*words):
    """Parametrise a test's `derivative` over the modes whose names hold all these words."""
    names = [name for name in MODES if all(word in name for word in words)]
    return pytest.mark.parametrize("derivative", [MODES[name] for name in names], ids=names)
