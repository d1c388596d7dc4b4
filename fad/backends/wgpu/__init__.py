"""The GPU back end: loop nests as WGSL compute shaders. docs/guide/gpu.md is the tour."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fad.core.ir import Program


def build(program: Program) -> Callable[..., list[Any]]:
    from fad.backends.passes.absorbing import with_plain_products
    from fad.backends.wgpu.executable import Executable  # `jit` on a CPU needs only this package's arrays

    return Executable(with_plain_products(program, checked=False))
