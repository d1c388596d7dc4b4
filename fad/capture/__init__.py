"""Reaches the calls that NumPy's protocols miss, such as `np.array([x, y])`, by running a rewritten function.

`source` recompiles a function with a *hook* at each call site, which makes it *hooked*. `runtime` holds the hooks.
`analysis` finds what a function reads and writes, and `origins` tells the user's code from libraries.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from fad.capture.runtime import hooks
from fad.capture.source.recompiling import set_hooks, with_hooks_if_any
from fad.core.overrides import load_overrides

set_hooks(hooks)


def hooked(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` as a transform should call it. The function that is transformed counts as the user's, even if installed."""
    load_overrides()
    if type(f) is FunctionType and (own := with_hooks_if_any(f)) is not f:
        return own
    return hooks.resolve(f)
