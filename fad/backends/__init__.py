"""From a `Program` to a fast callable: the shared simplification, then one back end.

A back end is a module of this package with `build(program)`, imported when it is first used.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

from fad.backends.faults import reporting_faults
from fad.core.collector import collector_paused
from fad.core.errors import BackendError, warn
from fad.core.program import Program

#: Each back end, with the module that it needs and the extra that installs it.
_REQUIREMENTS: dict[str, tuple[str, str] | None] = {
    "llvm": ("llvmlite.binding", "jit"),
    "numpy": None,
    "wgpu": ("wgpu", "gpu"),
}

#: The number of equations from which loops are rolled up. They may then run a little slower, above all in NumPy.
_ROLLED_FROM = {"llvm": 4000, "numpy": 50_000}


def _obstacle(name: str) -> str | None:
    """Why a back end cannot be used here, with the remedy."""
    requirement = _REQUIREMENTS[name]
    if requirement is not None:
        module, extra = requirement
        try:
            importlib.import_module(module)
        except (ImportError, OSError) as error:
            return (
                f"The {name!r} back end needs {module.partition('.')[0]}, which cannot be imported ({error}). "
                f'Install the {extra!r} extra: pip install ".[{extra}]" in a checkout of fad.'
            )
    return None


@functools.cache
def _default_backend() -> str:
    obstacle = _obstacle("llvm")
    if obstacle is None:
        return "llvm"
    warn(f"{obstacle} Until then jit uses the slower 'numpy' back end.")
    return "numpy"


def resolve_backend(name: str | None) -> str:
    """The name of a back end that can be used. None means LLVM or, without llvmlite, NumPy with one warning."""
    if name is None:
        return _default_backend()
    if not isinstance(name, str) or name not in _REQUIREMENTS:
        choices = ", ".join(map(repr, _REQUIREMENTS))
        raise BackendError(f"There is no back end {name!r}. Choose one of {choices}, or None for the default.")
    if (obstacle := _obstacle(name)) is not None:
        raise BackendError(obstacle)
    return name


def compile_program(
    program: Program, backend: str | None = None, examples: Sequence[Any] = ()
) -> Callable[..., list[Any]]:
    """A function from the program's inputs to a list of its outputs.

    It takes arrays of exactly the inputs' types, with any strides, and never changes them. It returns fresh, writable
    arrays, and NumPy scalars for 0-d outputs. It is thread-safe and re-entrant, and gives no floating-point warnings.
    It is quickest on arrays that have the strides of `examples`.
    """
    from fad.backends.layouts import compiled_for  # on first use, to keep `import fad` quick
    from fad.backends.rolling import roll_up
    from fad.backends.simplify import simplify

    name = resolve_backend(backend)
    module = importlib.import_module(f"{__name__}.{name}")
    with collector_paused(), reporting_faults(name):
        if name in _ROLLED_FROM:
            program = roll_up(program, _ROLLED_FROM[name])
        return compiled_for(examples if name == "llvm" else (), program, lambda p: module.build(simplify(p)))
