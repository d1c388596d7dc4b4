"""The native back end: loop nests compiled by LLVM. See docs/internals/compiler.md."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fad.backends.llvm.executable import Executable
from fad.backends.llvm.machine import host
from fad.backends.llvm.operations import DTYPES, computes
from fad.backends.llvm.tuning import tune
from fad.backends.loops import Target, make_plan
from fad.backends.loops.coverage import kernel_test
from fad.backends.passes.absorbing import has_absorbing_products, with_plain_products
from fad.backends.retrying import can_run_twice, with_fallback
from fad.core.ir import Program

TARGET = Target(DTYPES, computes, lambda kernel: tune(kernel, host().register_bytes), sequential=True)
has_kernel = kernel_test(TARGET)


def _executable(program: Program) -> Executable:
    return Executable(program, make_plan(program, TARGET))


def build(program: Program) -> Callable[..., list[Any]]:
    if not has_absorbing_products(program) or not can_run_twice(program):
        return _executable(program)
    return with_fallback(_executable(with_plain_products(program, checked=True)), lambda: _executable(program), "llvm")
