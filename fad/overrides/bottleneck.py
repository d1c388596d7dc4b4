"""Bottleneck's compiled functions. The package has each in NumPy too, as the reference for its tests."""

from __future__ import annotations

import functools
from typing import Any

import bottleneck
import bottleneck.slow

from fad.capture.runtime.callees import resolve
from fad.core.overrides import implements


def _in_numpy(reference: Any, /, *args: Any, **kwargs: Any) -> Any:
    return resolve(reference)(*args, **kwargs)


for _name, _reference in vars(bottleneck.slow).items():
    if callable(_reference) and getattr(bottleneck, _name, _reference) is not _reference:
        implements(getattr(bottleneck, _name), aliases=True)(functools.partial(_in_numpy, _reference))
