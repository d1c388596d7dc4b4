"""`scipy.special` for traced values."""

from fad.scipy import drop_ins
from fad.scipy.special import sigmoids  # noqa: F401

drop_ins(__name__)
