"""The back end that needs no compiler: a program becomes one generated Python function that calls NumPy.

`speculation` makes the chain rule's products cheap, `lowering` picks the forms that NumPy runs fastest, and `function`
writes the source, with `statements` for each primitive and `storage` deciding where each value lives.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from fad.backends.faults import reporting_faults
from fad.backends.numpy.function import emit_function
from fad.backends.numpy.lowering import lower
from fad.backends.numpy.speculation import NaNSeen, speculate
from fad.core.ir import Program


def build(program: Program) -> Callable[..., list[Any]]:
    @functools.cache
    def exact() -> Callable[..., list[Any]]:
        with reporting_faults("numpy"):  # it may be compiled during a later call
            return emit_function(lower(program))

    speculative = speculate(program)
    if speculative is None:
        return exact()
    quick = emit_function(lower(speculative))

    def run(*args: Any) -> list[Any]:
        try:
            return quick(*args)
        except NaNSeen:
            pass
        return exact()(*args)

    return run
