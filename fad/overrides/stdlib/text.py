"""`"%f" % x`, which would otherwise ask a traced value for a float."""

from __future__ import annotations

import re
from typing import Any

from fad.capture.runtime.placeholders import classify_args
from fad.core.overrides import intercepts
from fad.core.tracing import WEAK, Tracer, known_value

_NUMERIC_FIELD = re.compile(r"%%|%(\([^)]*\))?[#0 +-]*\d*(?:\.\d+)?[diouxXeEfFgG]")


def _shown(x: Any) -> Any:
    value = known_value(x)
    if type(x) is not Tracer or value is None:
        return x
    return value.item() if x._kind is WEAK else value


@intercepts(str.__mod__)
def percent(template: str, values: Any) -> str:
    """`template % values`, with a tracer shown as its value, or as its type if it has no single value."""
    if type(values) is dict:
        values = {key: _shown(x) for key, x in values.items()}
    else:
        values = tuple(map(_shown, values if isinstance(values, tuple) else [values]))
    if classify_args([values]):  # under jit or vmap there is no number to format
        template = _NUMERIC_FIELD.sub(lambda field: "%%" if field[0] == "%%" else f"%{field[1] or ''}s", template)
    return template % values
