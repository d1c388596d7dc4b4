"""The native back end: loop nests compiled by LLVM. See docs/internals/compiler.md."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from fad.backends.llvm.executable import Executable
from fad.backends.llvm.library import is_routine_product, lower_to_calls
from fad.backends.llvm.library.ufuncs import by_inner_loop
from fad.backends.llvm.machine import host
from fad.backends.llvm.operations import DTYPES, computes
from fad.backends.llvm.tuning import tune
from fad.backends.loops import Target, make_plan
from fad.backends.loops.coverage import kernel_test
from fad.backends.passes.absorbing import has_absorbing_products, with_plain_products
from fad.backends.retrying import can_run_twice, with_fallback
from fad.core.ir import Program

TARGET = Target(
    DTYPES,
    computes,
    lambda kernel: tune(kernel, host().register_bytes),
    sequential=True,
    library=lower_to_calls,
    last_resort=by_inner_loop,
)
_SPECULATING = replace(TARGET, library=partial(lower_to_calls, speculates=True))
has_kernel = kernel_test(TARGET)


def _executable(program: Program, target: Target = TARGET) -> Executable:
    return Executable(program, make_plan(program, target))


def build(program: Program) -> Callable[..., list[Any]]:
    if not has_absorbing_products(program) or not can_run_twice(program):
        return _executable(program)
    quick = with_plain_products(program, checked=True, keep=is_routine_product)
    return with_fallback(_executable(quick, _SPECULATING), lambda: _executable(program), "llvm")
