"""`scipy.special` for traced values. The values are SciPy's own; the files here state the derivatives."""

from scipy import special

from fad.core.twins import twin
from fad.scipy import drop_in, drop_ins
from fad.scipy.special import bessel, error_functions, gammas, hypergeometric, incomplete, logarithms  # noqa: F401
from fad.scipy.special.common import sc

# With SCIPY_ARRAY_API set, the public names are wrappers that would turn a tracer into an array.
for _name, _bare in vars(sc).items():
    if getattr(special, _name) is not _bare:
        twin(getattr(special, _name))(drop_in(_bare, f"scipy.special.{_name}"))

drop_ins(__name__)
