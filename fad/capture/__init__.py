"""Intercepts the calls that NumPy's protocols miss, such as `np.array([x, y])`, by running a rewritten function.

`source` rewrites a function so that each call, operator, subscript and attribute goes through a *hook*, a function of
fad's that can substitute an override. A function so rewritten is *hooked*. `runtime` holds the hooks, `analysis` finds
what a function reads and writes, and `origins` tells the user's code from libraries.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from fad.array.foreign import set_source_runner
from fad.array.subclasses import set_resolver
from fad.capture.analysis.observer import observers
from fad.capture.origins import FAD, INSTALLED, USER, origin_of_class, origin_of_namespace
from fad.capture.runtime import hooks
from fad.capture.runtime.callees import entered
from fad.capture.runtime.placeholders import promoting
from fad.capture.runtime.subclasses import install_subclass_behaviour
from fad.capture.source.recompiling import set_hooks
from fad.core.context import active_stager
from fad.core.overrides import load_overrides

set_hooks(hooks)
set_resolver(hooks.resolve)
set_source_runner(entered)
install_subclass_behaviour()


def _is_fads(f: Any) -> bool:
    f = getattr(f, "__func__", f) if type(f) is MethodType else f
    return (origin_of_namespace(f.__globals__) if type(f) is FunctionType else origin_of_class(type(f))) is FAD


def hooked(f: Callable[..., Any]) -> Callable[..., Any]:
    """The hooked version of `f`, for a transform to call. `f` counts as user code even if it is in site-packages."""
    load_overrides()
    is_python = type(f) is FunctionType and origin_of_namespace(f.__globals__) in (USER, INSTALLED)
    callee = entered(f) if is_python else hooks.resolve(f)  # type: ignore[arg-type]
    if (stager := active_stager.get()) is not None and not _is_fads(f):
        callee = stager.entering(callee)
    if not observers.get():
        return callee

    def call(*args: Any, **kwargs: Any) -> Any:
        token = promoting.set(True)
        try:
            result = callee(*args, **kwargs)
        finally:
            promoting.reset(token)
        for observer in observers.get():  # the transform is about to flatten it
            observer.flatten(result)
        return result

    return call
