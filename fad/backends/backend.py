"""The table of back ends, and `compile_program`, which runs the passes and then one of them."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fad.backends.faults import reporting_faults
from fad.backends.requirements import LLVMLITE, WGPU, Requirement
from fad.core.errors import BackendError, warn
from fad.core.ir import Program
from fad.process.collector import collector_paused
from fad.process.locks import first_use


class Backend(NamedTuple):
    """A back end's entry in the table. The rest of fad knows nothing else about it."""

    name: str
    module: str
    """The module to import on first use. Its `build(program)` turns a simplified program into a callable.

    If it has `has_kernel(equation)`, the equations for which that is false are decomposed first.
    """
    requires: Requirement | None = None
    rolled_from: int | None = None
    """The number of equations from which unrolled loops are rolled up again, which may slow them a little."""
    specialises_on_strides: bool = False
    """Whether the back end copies arguments that are not in C order, unless it is compiled for their memory order."""

    def obstacle(self) -> str | None:
        """Why the back end cannot be used on this machine, with the remedy; `None` if it can."""
        return self.requires and self.requires.obstacle(self.name)


BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("llvm", "fad.backends.llvm", LLVMLITE, rolled_from=4000, specialises_on_strides=True),
        Backend("numpy", "fad.backends.numpy", rolled_from=50_000),
        Backend("wgpu", "fad.backends.wgpu", WGPU),
    )
}


@functools.cache
def _default_backend() -> str:
    obstacle = BACKENDS["llvm"].obstacle()
    if obstacle is None:
        return "llvm"
    warn(f"{obstacle} Until then jit uses the slower 'numpy' back end.")
    return "numpy"


def usable_backend() -> str:
    """The back end for a program of fad's own, about which the user should get no warning."""
    return "numpy" if BACKENDS["llvm"].obstacle() else "llvm"


def resolve_backend(name: str | None) -> str:
    """The name of a back end that can be used. None means LLVM or, without llvmlite, NumPy with one warning."""
    if name is None:
        return _default_backend()
    if not isinstance(name, str) or name not in BACKENDS:
        choices = ", ".join(map(repr, BACKENDS))
        raise BackendError(f"There is no back end {name!r}. Choose one of {choices}, or None for the default.")
    if (obstacle := BACKENDS[name].obstacle()) is not None:
        raise BackendError(obstacle)
    return name


def compile_program(
    program: Program, name: str | None = None, examples: Sequence[Any] = ()
) -> Callable[..., list[Any]]:
    """A function from the program's inputs to a list of its outputs.

    It takes arrays of exactly the inputs' types, with any strides, and never changes them. It returns fresh, writable
    arrays, and NumPy scalars for 0-d outputs. It is thread-safe and re-entrant, and gives no floating-point warnings.
    It is quickest on arrays that have the strides of `examples`.
    """
    backend = BACKENDS[resolve_backend(name)]
    with first_use:  # imported only now, so that uncompiled transforms load quickly
        from fad.backends.passes import simplify
        from fad.backends.passes.decomposing import decompose
        from fad.backends.passes.fission import move_products_out_of_scans
        from fad.backends.passes.layouts import compiled_for
        from fad.backends.passes.rolling import roll_up

        module = importlib.import_module(backend.module)

    def build(program: Program) -> Callable[..., list[Any]]:
        program = move_products_out_of_scans(simplify(program))
        return module.build(decompose(program, module.has_kernel) if hasattr(module, "has_kernel") else program)

    with collector_paused(), reporting_faults(backend.name):
        if backend.rolled_from is not None:
            program = roll_up(program, backend.rolled_from)
        examples = examples if backend.specialises_on_strides else ()
        return compiled_for(examples, program, build)
