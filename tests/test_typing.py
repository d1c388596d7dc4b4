"""What editors and type checkers know of a transformed function."""

import inspect
import pathlib
import subprocess
import sys

import pytest

import fad

ROOT = pathlib.Path(__file__).parents[1]
TRANSFORMS = (
    "grad value_and_grad jacfwd jacrev jacobian value_and_jacobian hessian vmap jit checkpoint custom_jvp custom_vjp "
    "make_program jacobian_sparsity sparse_jacobian sparse_hessian"
)

# With --warn-unused-ignores, each `type: ignore` asserts that mypy finds that mistake.
USER_FILE = """
import functools
from typing import Any, assert_type

import fad
from fad.core.program import Program

def loss(w: float, *, label: str = "") -> float:
    return w

@fad.jit(static_argnums=1)
def power(x: float, n: int) -> float:
    return x**n

@functools.partial(fad.jit, static_argnames="n")
def root(x: float, n: int) -> float:
    return x / n

@functools.partial(fad.custom_jvp, nondiff_argnums=(1,))
def times(x: float, n: int) -> float:
    return x * n

class Model:
    @fad.jit
    def predict(self, x: float) -> float:
        return x

    @fad.jit(static_argnums=0)
    @fad.checkpoint
    def block(self, x: float) -> float:
        return x

    @fad.custom_vjp
    def clipped(self, x: float) -> float:
        return x

    clipped.defvjp(lambda self, x: (x, None), lambda _, g: (None, g))

assert_type(fad.jit(loss)(1.0, label="a"), float)
assert_type(fad.checkpoint(loss)(1.0), float)
assert_type(fad.custom_jvp(loss)(1.0), float)
assert_type(fad.make_program(loss)(1.0), Program)
assert_type(fad.jit(fad.value_and_grad(loss))(1.0), tuple[Any, Any])
assert_type(power(2.0, 3), float)
assert_type(Model().predict(1.0), float)
assert_type(Model().block(1.0), float)
assert_type(Model().clipped(1.0), float)
assert_type(fad.grad(loss).__name__, str)
root(2.0, n=2)
times.defjvp(lambda n, primals, tangents: (times(primals[0], n), n * tangents[0]))

power(2.0, "3")  # type: ignore[arg-type]
Model().predict()  # type: ignore[call-arg]
Model().clipped("1")  # type: ignore[arg-type]
fad.gard  # type: ignore[attr-defined]
"""
WRONG_CALL = "fad.{}(loss)(1.0, label=2)  # type: ignore[arg-type]\n"


def test_mypy_knows_the_parameters_and_the_result(tmp_path):
    pytest.importorskip("mypy")
    user = tmp_path / "user.py"
    user.write_text(USER_FILE + "".join(map(WRONG_CALL.format, TRANSFORMS.split())))
    options = "--warn-unused-ignores", "--follow-imports=silent", f"--cache-dir={tmp_path}"
    command = [sys.executable, "-m", "mypy", *options, user]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("name", TRANSFORMS.split())
def test_name_docstring_and_signature_are_kept(name):
    def loss(w: float, *, label: str = "") -> float:
        """How wrong it is."""

    transformed = getattr(fad, name)(loss)
    assert (transformed.__name__, transformed.__doc__) == ("loss", "How wrong it is.")
    assert inspect.signature(transformed) == inspect.signature(loss)
