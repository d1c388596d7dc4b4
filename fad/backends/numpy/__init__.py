"""The back end that needs no compiler: a program becomes one generated Python function that calls NumPy.

`speculation` makes the chain rule's products cheap, `lowering` picks the forms that NumPy runs fastest, and `function`
writes the source, with `statements` for each primitive and `storage` deciding where each value lives.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fad.backends.numpy.function import emit_function
from fad.backends.numpy.lowering import lower
from fad.backends.numpy.speculation import speculate
from fad.backends.retrying import with_fallback
from fad.core.ir import Program


def build(program: Program) -> Callable[..., list[Any]]:
    def exact() -> Callable[..., list[Any]]:
        return emit_function(lower(program))

    speculative = speculate(program)
    return exact() if speculative is None else with_fallback(emit_function(lower(speculative)), exact, "numpy")
