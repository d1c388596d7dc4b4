"""Running a quick version of a program first, and the exact one only if the quick one meets a NaN."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from fad.backends.faults import reporting_faults
from fad.core.ir import Equation, Program, all_equations

Compiled = Callable[..., list[Any]]

#: Effects that can safely run twice, as they only raise.
_ONLY_RAISE = frozenset({"guard", "check"})


class NaNSeen(Exception):
    """A speculative run met a NaN, which the exact program might not have made."""


def can_run_twice(program: Program) -> bool:
    return all(not e.primitive.effect or e.primitive.name in _ONLY_RAISE for e in all_equations(program))


def plain_product(equation: Equation) -> Equation:
    """A product without its parameter `absorbing`, so that zero times NaN is NaN. See `fad.primitives.absorbing`."""
    return equation._replace(params={key: x for key, x in equation.params.items() if key != "absorbing"})


def with_fallback(quick: Compiled, compile_exact: Callable[[], Compiled], backend: str) -> Compiled:
    """Call `quick`, and if that raises `NaNSeen`, the exact program, which is compiled when it is first needed."""

    @functools.cache
    def exact() -> Compiled:
        with reporting_faults(backend):
            return compile_exact()

    def run(*args: Any) -> list[Any]:
        try:
            return quick(*args)
        except NaNSeen:
            pass
        return exact()(*args)

    return run
