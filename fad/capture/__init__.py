"""Reaching the calls that NumPy's protocols miss, by running the user's functions with a hook at each call site.

`rewriting` puts the hooks in and `recompiling` makes code of that; `hooks` and `callees` are what the code then calls.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from fad.capture import borrowing, higher_order, hooks  # noqa: F401 (the first two enter twins and stand-ins)
from fad.capture.recompiling import with_hooks_if_any


def hooked(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` as a transform should call it. The function that is transformed counts as the user's, even if installed."""
    if type(f) is FunctionType and (own := with_hooks_if_any(f)) is not f:
        return own
    return hooks.resolve(f)
