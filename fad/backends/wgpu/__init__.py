"""The GPU back end: loop nests as WGSL compute shaders. docs/guide/gpu.md is the tour."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fad.core.ir import Equation, Program


def has_kernel(equation: Equation) -> bool:
    from fad.backends.wgpu.executable import has_loop_kernel

    is_product = equation.primitive.name == "matmul" and equation.outputs[0].type.dtype == "float32"
    return is_product or has_loop_kernel(equation)


def build(program: Program) -> Callable[..., list[Any]]:
    from fad.backends.passes.absorbing import with_plain_products
    from fad.backends.wgpu.executable import Executable  # `jit` on a CPU needs only this package's arrays

    return Executable(with_plain_products(program, checked=False))
