"""A loss summed over shards of data that stay on the workers of a Dask cluster."""

from fad.distributed.total import sum_over

__all__ = ["sum_over"]


def __dir__() -> list[str]:
    return __all__
