"""Checking derivatives against finite differences."""

from fad.transforms.autodiff.checking import check_grads

__all__ = ["check_grads"]


def __dir__() -> list[str]:
    return __all__
