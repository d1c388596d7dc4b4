"""`scipy.special` for traced values. The values are SciPy's own; the files here state the derivatives."""

from scipy import special

from fad.core.overrides import implements
from fad.overrides.scipy.namespace import drop_in
from fad.overrides.scipy.special.common import sc

# With SCIPY_ARRAY_API set, the public names are wrappers that would turn a tracer into an array.
for _name, _bare in vars(sc).items():
    if getattr(special, _name) is not _bare:
        implements(getattr(special, _name))(drop_in(_bare, f"scipy.special.{_name}"))
