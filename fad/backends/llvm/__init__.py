"""The native back end: loop nests compiled by LLVM. See docs/internals/compiler.md."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fad.backends.llvm.executable import Executable
from fad.backends.llvm.machine import host
from fad.backends.llvm.operations import DTYPES, computes
from fad.backends.llvm.tuning import tune
from fad.backends.loops import Target, make_plan
from fad.core.ir import Program

TARGET = Target(DTYPES, computes, lambda kernel: tune(kernel, host().register_bytes), sequential=True)


def build(program: Program) -> Callable[..., list[Any]]:
    return Executable(program, make_plan(program, TARGET))
