"""`scipy.fftpack`, the legacy interface to `scipy.fft`. Its `rfft` packs the result differently, and is unsupported."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import scipy.fft
import scipy.fftpack

from fad.array.dispatch import call_override
from fad.core.arrays import Array
from fad.core.overrides import implements
from fad.overrides.scipy.arguments import by_name
from fad.overrides.scipy.unsupported import suggest


def _transform(name: str, /, *args: Any, **kwargs: Any) -> Array:
    options = by_name(inspect.signature(getattr(scipy.fftpack, name)), args, kwargs)
    if "shape" in options:
        options["s"] = options.pop("shape")
    if name.startswith(("idct", "idst")):  # unlike those of scipy.fft, these are unnormalised by default
        options["norm"] = {None: "forward", "backward": "forward", "forward": "backward"}.get(options["norm"], "ortho")
    return call_override(getattr(scipy.fft, name), (options.pop("x"),), options)


for _name in ("fft", "fft2", "fftn", "dct", "dctn", "dst", "dstn"):
    for _direction in (_name, "i" + _name):
        implements(getattr(scipy.fftpack, _direction))(functools.partial(_transform, _direction))

suggest("Use scipy.fft", scipy.fftpack, "irfft rfft")
