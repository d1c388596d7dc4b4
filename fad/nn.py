"""The functions that neural networks need and NumPy lacks."""

from fad.learning.networks import conv2d, cross_entropy, leaky_relu, log_softmax, max_pool2d, relu, sigmoid, softmax

__all__ = ["conv2d", "cross_entropy", "leaky_relu", "log_softmax", "max_pool2d", "relu", "sigmoid", "softmax"]


def __dir__() -> list[str]:
    return __all__
