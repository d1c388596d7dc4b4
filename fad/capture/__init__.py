"""Intercepts the calls that NumPy's protocols miss, such as `np.array([x, y])`, by running a rewritten function.

`source` rewrites a function so that each call, operator, subscript and attribute goes through a *hook*, a function of
fad's that can substitute an override. A function so rewritten is *hooked*. `runtime` holds the hooks, `analysis` finds
what a function reads and writes, and `origins` tells the user's code from libraries.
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
    """The hooked version of `f`, for a transform to call. `f` counts as user code even if it is in site-packages."""
    load_overrides()
    if type(f) is FunctionType and (own := with_hooks_if_any(f)) is not f:
        return own
    return hooks.resolve(f)
