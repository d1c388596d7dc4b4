"""Functions and their derivatives as models that run without Python."""

from fad.export.tracing import to_onnx

__all__ = ["to_onnx"]


def __dir__() -> list[str]:
    return __all__
