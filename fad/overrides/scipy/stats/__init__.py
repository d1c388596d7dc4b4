"""`scipy.stats` for traced values: the common distributions, frozen or not."""

import sys
from typing import Any

import scipy.stats

from fad.core.overrides import implements
from fad.overrides.scipy.borrowing import apply_where, borrow
from fad.overrides.scipy.namespace import drop_in
from fad.overrides.scipy.stats.methods import DISTRIBUTIONS, DropIn


def drop_in_distribution(original: Any, name: str) -> Any:
    return DropIn(original) if isinstance(original, DISTRIBUTIONS) else drop_in(original, name)


borrow(scipy.stats, "hmean multinomial.pmf")
implements(getattr(getattr(sys.modules.get("scipy.stats._stats_py"), "xpx", None), "apply_where", None))(apply_where)
