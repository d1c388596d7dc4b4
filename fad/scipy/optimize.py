"""`scipy.optimize`, for traced and plain values alike."""

from fad.overrides.scipy.namespace import drop_in_module as _drop_in_module

__getattr__, __dir__, __all__ = _drop_in_module(__name__)
