"""`"%f" % x` and logging, which would otherwise ask a traced value for a float."""

from __future__ import annotations

import functools
import logging
import re
from collections.abc import Callable
from typing import Any

from fad.capture.buffers import survey
from fad.capture.libraries import STAND_INS
from fad.core.tracing import WEAK, Tracer, known_value

_NUMERIC_FIELD = re.compile(r"%%|%(\([^)]*\))?[#0 +-]*\d*(?:\.\d+)?[diouxXeEfFgG]")
_LEVELS = ("debug", "info", "warning", "error", "exception", "critical", "log")


def _shown(x: Any) -> Any:
    value = known_value(x)
    if type(x) is not Tracer or value is None:
        return x
    return value.item() if x.kind is WEAK else value


def percent(template: str, values: Any) -> str:
    if type(values) is dict:
        values = {key: _shown(x) for key, x in values.items()}
    else:
        values = tuple(map(_shown, values if isinstance(values, tuple) else [values]))
    if survey([values]):  # under jit or vmap there is no number to format
        template = _NUMERIC_FIELD.sub(lambda field: "%%" if field[0] == "%%" else f"%{field[1] or ''}s", template)
    return template % values


def _log(method: Callable[..., Any], before: int, /, *args: Any, stacklevel: int = 1, **options: Any) -> Any:
    """`before` arguments precede the message. One more level skips this frame, so the record names the user's line."""
    if survey(values := args[before + 1 :]):
        one_dict = len(values) == 1 and type(values[0]) is dict
        args = (*args[:before], percent(str(args[before]), values[0] if one_dict else values))
    return method(*args, stacklevel=stacklevel + 1, **options)


for _owner in (logging, logging.Logger, logging.LoggerAdapter):
    for _level in _LEVELS:
        _method = getattr(_owner, _level)
        STAND_INS[_method] = functools.partial(_log, _method, (_owner is not logging) + (_level == "log"))
