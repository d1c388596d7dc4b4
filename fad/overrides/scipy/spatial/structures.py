"""k-d trees, triangulations and hulls of traced points. SciPy finds the indices, and the rest follows from them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.spatial

from fad.array.operands import operand, unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.tracing import Tracer
from fad.overrides.numpy.indices import indices_from
from fad.overrides.scipy.arguments import real_doubles
from fad.process.locks import cached_attribute


@functools.lru_cache(maxsize=2)
def _built(cls: type, memory: bytes, shape: tuple[int, ...], options: tuple[Any, ...]) -> Any:
    """SciPy's own object. It is kept, since a loop may query it many times."""
    return cls(np.frombuffer(memory).reshape(shape).copy(), *options[0], **dict(options[1]))


class _Member:
    """Reads an attribute of SciPy's object for some points, or calls a method; and takes the `part` of the result."""

    def __init__(self, cls: type, options: tuple[Any, ...], name: str, part: int | None = None) -> None:
        self.cls, self.options, self.__name__, self.part = cls, options, name, part

    def __call__(self, points: np.ndarray, /, *args: Any, other: Any = None, **kwargs: Any) -> Any:
        member = getattr(_built(self.cls, points.tobytes(), points.shape, self.options), self.__name__)
        if other is not None:
            args = (other if hasattr(other, "query") else self.cls(other, **dict(self.options[1])), *args)
        result = member(*args, **kwargs) if callable(member) else member
        return np.array(result) if type(result) is np.ndarray else result if self.part is None else result[self.part]


def _hashable(x: Any) -> Any:
    if type(x) is Tracer:
        raise unsupported("a traced option of a tree, a triangulation or a hull", "Pass a plain one")
    return tuple(np.ravel(x).tolist()) if isinstance(x, list | np.ndarray) else x


class _Structure:
    """Stands in for an object of `cls`. Any member that gives only indices is SciPy's own."""

    def __init__(self, cls: type, points: ArrayLike, /, *args: Any, **kwargs: Any) -> None:
        self._cls, self._points = cls, real_doubles(points).copy()
        self._options = tuple(map(_hashable, args)), tuple([(name, _hashable(x)) for name, x in kwargs.items()])
        if self._points.ndim != 2:
            raise ValueError(f"the points must be the rows of a matrix, but have the shape {self._points.shape}")

    def _indices(self, name: str, /, *args: Any, part: int | None = None, **kwargs: Any) -> Any:
        found = indices_from(_Member(self._cls, self._options, name, part), self._points, *args, **kwargs)
        if found is NotImplemented:
            what = f"scipy.spatial.{self._cls.__name__}.{name}"
            raise unsupported(what, "Compute it from the points and the indices, outside any scan or cond")
        return found

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self._indices, name) if callable(getattr(self._cls, name, 0)) else self._indices(name)


class Tree(_Structure):
    data = property(lambda self: self._points)
    n, m = property(lambda self: len(self._points)), property(lambda self: self._points.shape[1])
    maxes, mins = property(lambda self: self._points.max(0)), property(lambda self: self._points.min(0))

    def query(
        self,
        x: ArrayLike,
        k: Any = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: Any = np.inf,
        workers: int = 1,
    ) -> tuple[Array, Array]:
        x = real_doubles(x)
        found = self._indices("query", x, k, eps, p, distance_upper_bound, part=1)
        places = operand(found)
        is_missing = places == self.n
        offsets = (x if places.ndim < x.ndim else x[..., None, :]) - self._points[np.where(is_missing, 0, places)]
        if (box := self.boxsize) is not None:
            offsets = offsets - box * np.rint(offsets / np.where(box > 0, box, 1))
        return np.where(is_missing, np.inf, np.linalg.norm(offsets, p, -1))[()], found

    @property
    def boxsize(self) -> np.ndarray | None:
        size = self._options[0][4] if len(self._options[0]) > 4 else dict(self._options[1]).get("boxsize")
        return None if size is None else np.asarray(size, float)

    def _against(self, name: str, other: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(other) is Tree and other.boxsize is not None and self._options[0]:
            raise unsupported("two periodic trees made with positional options", "Pass boxsize by name")
        return self._indices(name, *args, other=other._points if type(other) is Tree else other, **kwargs)

    query_ball_tree = functools.partialmethod(_against, "query_ball_tree")
    count_neighbors = functools.partialmethod(_against, "count_neighbors")


class Simplices(_Structure):
    """A `Delaunay` triangulation or a `ConvexHull`."""

    points = property(lambda self: self._points)
    npoints, ndim = property(lambda self: len(self._points)), property(lambda self: self._points.shape[1])
    min_bound, max_bound = property(lambda self: self._points.min(0)), property(lambda self: self._points.max(0))

    @cached_attribute
    def simplices(self) -> Array:
        return self._indices("simplices")


class Triangulation(Simplices):
    @property
    def transform(self) -> Array:
        corners = self._points[self.simplices]
        return np.concatenate([np.linalg.inv((corners[:, :-1] - corners[:, -1:]).mT), corners[:, -1:]], axis=1)


class Hull(Simplices):
    @property
    def volume(self) -> Array:
        """The sum of the cones from a point inside to each facet."""
        cones = self._points[self.simplices] - self._points.mean(0)
        return np.sum(np.abs(np.linalg.det(cones))) / math.factorial(self.ndim)

    @property
    def area(self) -> Array:
        corners = self._points[self.simplices]
        edges = corners[:, 1:] - corners[:, :1]
        return np.sum(np.sqrt(np.linalg.det(edges @ edges.mT))) / math.factorial(self.ndim - 1)


def _constructor(stand_in: type, cls: type, first: str) -> Callable[..., Any]:
    def construct(*args: Any, **kwargs: Any) -> Any:
        return stand_in(cls, *([] if args else [kwargs.pop(first)]), *args, **kwargs)

    return construct


for _cls in (scipy.spatial.KDTree, scipy.spatial.cKDTree):
    implements(_cls, aliases=True)(_constructor(Tree, _cls, "data"))
implements(scipy.spatial.Delaunay, aliases=True)(_constructor(Triangulation, scipy.spatial.Delaunay, "points"))
implements(scipy.spatial.ConvexHull, aliases=True)(_constructor(Hull, scipy.spatial.ConvexHull, "points"))
