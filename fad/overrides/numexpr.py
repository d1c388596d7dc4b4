"""`numexpr.evaluate`, whose expressions are NumPy's."""

from __future__ import annotations

from typing import Any

import numexpr
import numpy as np

from fad.array.dispatch import store
from fad.array.operands import operand
from fad.capture.analysis.observer import observers
from fad.capture.runtime.libraries import library_call
from fad.core.errors import user_frame
from fad.core.overrides import intercepts

_OWN = {"complex": lambda real, imag: real + 1j * imag, "round": np.rint}


def _in_numpy(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    text, variables, _, out = args
    code = compile(text, "<numexpr>", "eval")
    functions = {name: _OWN.get(name) or getattr(np, name) for name in set(code.co_names) - variables.keys()}
    result = eval(code, {"__builtins__": {}} | functions, {name: operand(x) for name, x in variables.items()})
    return operand(result).copy() if out is None else store(out, result)


_evaluate = library_call(numexpr.evaluate, _in_numpy)


@intercepts(numexpr.evaluate)
def evaluate(ex: str, local_dict: Any = None, global_dict: Any = None, out: Any = None, **options: Any) -> Any:
    """The variables are looked up here, since numexpr would take them from the frame of a hook."""
    frame: Any = user_frame()
    scopes = (
        frame.f_locals if local_dict is None else local_dict,
        frame.f_globals if global_dict is None else global_dict,
    )
    names, _ = numexpr.necompiler.getExprNames(ex := ex.strip(), {})  # this also rejects what numexpr would
    for observer in observers.get():
        observer.evaluate(compile(ex, "<numexpr>", "eval"), scopes[1], scopes[0])
    variables = {name: scopes[name not in scopes[0]][name] for name in names}
    return _evaluate(ex, variables, {}, out, **options)
