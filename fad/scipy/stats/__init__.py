"""`scipy.stats` for traced values: the common distributions, frozen or not."""

from typing import Any

from fad.scipy import drop_in, drop_ins
from fad.scipy.stats import densities, samples  # noqa: F401
from fad.scipy.stats.methods import DISTRIBUTIONS, DropIn


def _drop_in(original: Any, name: str) -> Any:
    return DropIn(original) if isinstance(original, DISTRIBUTIONS) else drop_in(original, name)


drop_ins(__name__, wrap=_drop_in)
