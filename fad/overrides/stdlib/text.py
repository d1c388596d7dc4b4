"""`"%f" % x` and JSON, which would otherwise ask a traced value for a float."""

from __future__ import annotations

import json
import re
from typing import Any

from fad.capture.runtime.placeholders import classify_args
from fad.core.numerals import remember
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
    given = values.values() if type(values) is dict else values if isinstance(values, tuple) else [values]
    values = dict(zip(values, map(_shown, given))) if type(values) is dict else tuple(map(_shown, given))
    if classify_args([values]):  # under jit or vmap there is no number to format
        template = _NUMERIC_FIELD.sub(lambda field: "%%" if field[0] == "%%" else f"%{field[1] or ''}s", template)
    return remember(template % values, given)


@intercepts(json.dumps)
def _dumps(obj: Any, **options: Any) -> str:
    """`json.dumps`, with a traced float written as its value, or as its type if it has no single value."""
    traced: list[Tracer] = []
    encoder = options.get("cls") or json.JSONEncoder
    otherwise = options.get("default")

    def default(x: Any) -> Any:
        if type(x) is Tracer and isinstance(x, float | int):
            traced.append(x)
            return str(x) if (value := known_value(x)) is None else value.item()
        return otherwise(x) if otherwise else encoder().default(x)

    if not classify_args([obj]):
        return json.dumps(obj, **options)
    options["default"] = default
    return remember(json.dumps(obj, **options), traced)


@intercepts(json.dump)
def _dump(obj: Any, fp: Any, **options: Any) -> None:
    fp.write(_dumps(obj, **options))
