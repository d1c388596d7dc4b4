"""`scipy.interpolate`. A constructor that is given a traced value makes one of the classes here in place of SciPy's.

One of SciPy's own interpolators, called at a traced point, is copied to such a class for that call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scipy import interpolate

from fad.core.overrides import OVERRIDES, has_override, implements
from fad.core.values import is_traced
from fad.overrides.scipy.interpolate import bsplines, piecewise, tables
from fad.overrides.scipy.namespace import drop_in
from fad.overrides.scipy.unsupported import suggest, untraced

_COPIES: dict[type, Callable[[Any], Any]] = {
    interpolate.PPoly: lambda f: piecewise.Piecewise(f.c, f.x, f.extrapolate, f.axis),
    interpolate.BSpline: lambda f: bsplines.Spline(f.t, f.c, f.k, f.extrapolate, f.axis),
    interpolate.UnivariateSpline: lambda f: lambda x, nu=0, ext=f.ext: bsplines.splev(x, f._eval_args, nu, ext),
    interpolate.interp1d: tables.Table.like,
    interpolate.RegularGridInterpolator: lambda f: tables.Grid(
        f.grid, f.values, f.method, f.bounds_error, f.fill_value
    ),
}
_IN_ONE_DIMENSION = "Use CubicSpline, PchipInterpolator or make_interp_spline"
_ON_A_GRID = "On a grid, use RegularGridInterpolator, or make_interp_spline along each axis in turn"


def _method_override(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        for kind, copy in _COPIES.items():
            if isinstance(self, kind):
                return getattr(copy(self), method.__name__)(*args, **kwargs)
        name = f"scipy.interpolate.{type(self).__name__}.{method.__name__}"  # it only inherits the overridden method
        return untraced(method, name, _IN_ONE_DIMENSION)(self, *args, **kwargs)

    return call


for _method in (*[kind.__call__ for kind in _COPIES], interpolate.PPoly.integrate, interpolate.BSpline.integrate):
    implements(_method)(_method_override(_method))


def drop_in_interpolator(original: Any, name: str) -> Any:
    """Like `drop_in`, but an interpolator class becomes a subclass whose constructor and methods check for tracers."""
    if not (isinstance(original, type) and issubclass(original, tuple(_COPIES)) and has_override(original)):
        return drop_in(original, name)

    traced: Any = OVERRIDES[original].function

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        return traced(*args, **kwargs) if is_traced(args, kwargs) else object.__new__(cls)

    methods = {
        m: drop_in(getattr(original, m), f"{name}.{m}") for m in ("__call__", "integrate") if hasattr(original, m)
    }
    return type(original.__name__, (original,), {"__new__": new, "__module__": "fad.scipy.interpolate", **methods})


suggest(
    _IN_ONE_DIMENSION,
    interpolate,
    "Akima1DInterpolator BarycentricInterpolator KroghInterpolator lagrange make_splrep",
)
suggest(_ON_A_GRID, interpolate, "LinearNDInterpolator RBFInterpolator RectBivariateSpline griddata")
