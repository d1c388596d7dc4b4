"""The native back end: loop nests compiled by LLVM. docs/compiler.md is the tour."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fad.backends.llvm.executable import Executable
from fad.backends.llvm.operations import TARGET
from fad.backends.loops import make_plan
from fad.core.program import Program


def build(program: Program) -> Callable[..., list[Any]]:
    return Executable(program, make_plan(program, TARGET))
