"""`logging`, which would otherwise format a traced value with `%` inside the standard library, which is not hooked."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any

from fad.capture.runtime.placeholders import classify_args
from fad.capture.runtime.reporting import REPORTS
from fad.core.overrides import intercepts
from fad.overrides.stdlib.text import percent

_LEVELS = ("debug", "info", "warning", "error", "exception", "critical", "log")


def _log(method: Callable[..., Any], before: int, /, *args: Any, stacklevel: int = 1, **options: Any) -> Any:
    """Call a logging method whose message is `args[before]`. `stacklevel` skips this frame, to name the user's line."""
    if classify_args(values := args[before + 1 :]):
        one_dict = len(values) == 1 and type(values[0]) is dict
        args = (*args[:before], percent(str(args[before]), values[0] if one_dict else values))
    return method(*args, stacklevel=stacklevel + 1, **options)


for _owner in (logging, logging.Logger, logging.LoggerAdapter):
    for _level in _LEVELS:
        _method = getattr(_owner, _level)
        intercepts(_method)(functools.partial(_log, _method, (_owner is not logging) + (_level == "log")))
        REPORTS[_method] = None  # what is logged has no effect on the result
