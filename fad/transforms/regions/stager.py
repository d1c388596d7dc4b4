"""The state that the staged statements of one trace share."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fad.core.context import active_stager, staging_scope
from fad.core.errors import user_line
from fad.core.ownership import same_bits
from fad.core.tracing import Tracer, now
from fad.transforms.regions.aliases import Aliases, make_stale
from fad.transforms.regions.obstacles import Obstacle
from fad.transforms.regions.places import Contents, Place, Storage
from fad.transforms.regions.variation import Level, Variation

if TYPE_CHECKING:
    from fad.transforms.regions.runs import Run

_TWINS = "a container is changed that a loop may or may not have replaced"


class Stager:
    """A `StagerInterface`. While one is set, functions are hooked in their staging version."""

    def __init__(self, *, is_exploring: bool, has_fallback: bool, refusal: Obstacle | None = None) -> None:
        self.is_exploring = is_exploring
        """Whether branches outside loops are staged too. Otherwise they are guarded, which costs less to trace."""
        self.has_fallback = has_fallback
        """Whether the caller runs the function as plain Python if the program raises `Rerun`."""
        self.is_compiled = False
        """Whether the program will be, so that it gives no floating-point warnings."""
        self.refusal = refusal
        """If set, it is why nothing is to be staged."""
        self.is_tolerant = False
        """Whether the outermost run may have any side effect, as the function of a solver may."""
        self.has_warned = self.has_rows = False
        self.has_staged = False
        self.obstacle: Obstacle | None = None
        """The obstacle that has been raised, until a block deals with it."""
        self.runs: list[Run] = []
        self.loops: list[Any] = []  # the carries of the loops that are being staged, outermost first
        self.buffers: dict[int, Any] = {}  # by id, the lists that those loops change
        self.sealed: dict[int, Any] = {}  # by id, the containers of which such a list holds a copy
        self._twins: dict[int, tuple[Contents, Any]] = {}  # by id, the containers given to `keep`, with their contents
        self.drawing: set[int] = set()  # the ids of the generator and the method of a traced draw that is running
        self.failures: dict[Any, tuple[int, Any]] = {}  # for each loop, how often it could not be staged, and why
        self.reruns = 0
        self.aliases, self.variation = Aliases(), Variation()
        self._births: dict[int, tuple[Any, int]] = {}
        self._watched: dict[int, tuple[Callable[[], Any], np.ndarray]] = {}

    def can_stage(self) -> bool:
        return self.refusal is None and staging_scope.get() is not None

    def tolerates(self) -> bool:
        return self.is_tolerant and len(self.runs) == 1

    def is_dynamic(self, x: Any) -> bool:
        """Whether a length or a mask should stay traced, and not be guarded."""
        return type(x) is Tracer and self.variation.of(x) >= (Level.DISCRETE if self.is_exploring else Level.UNKNOWN)

    def created(self, x: Any) -> None:
        """Note a new object. Any other is taken to be from outside every run, so its changes are journaled."""
        if self.runs:
            self._births[id(x)] = x, now()

    def born(self, x: Any) -> int:
        return self._births.get(id(x), (x, 0))[1]

    def is_fresh(self, x: Any) -> bool:
        """Whether the innermost run made `x`."""
        return self.born(x) >= self.runs[-1].serial

    def save(self, place: Place) -> None:
        if self.runs:
            self.runs[-1].save(place)

    def set(self, place: Place, value: Any) -> None:
        self.save(place.whole())
        place.set(value)

    def changing(self, holder: Any) -> None:
        """A container or an object is about to be changed."""
        if id(holder) in self.sealed:
            raise Obstacle(f"it changes a {type(holder).__name__} that it has put in a list")
        if id(holder) in self._twins:
            raise Obstacle(_TWINS)
        self.save(Contents(holder, self.born(holder)))

    def keep(self, containers: list[Any]) -> None:
        """Forbid changes to containers that may be the same one, as after a loop that may not have run."""
        for place in [Contents(holder, 0) for holder in containers]:
            self._twins[place.key] = place, place.get()

    def check(self) -> None:
        """At the end of the trace, look for the changes that no hook sees outside a run."""
        self.aliases.check()
        if any(place.changes(before) for place, before in self._twins.values()):
            raise Obstacle(_TWINS)

    def watch(self, x: np.ndarray) -> None:
        """A plain array goes where it may be written to. That cannot be staged, so it is undone and refused."""
        if x.flags.writeable and not self.tolerates():
            while type(x.base) is np.ndarray and x.base.flags.writeable:
                x = x.base
            if id(x) not in self._watched or self._watched[id(x)][0]() is not x:
                self._watched[id(x)] = weakref.ref(x), x.copy("K")

    def end_watch(self, *, restores: bool) -> bool:
        """Put back the plain arrays, and say whether any had changed."""
        watched, self._watched, has_changed = self._watched, {}, False
        for reference, before in watched.values() if restores else ():
            if (x := reference()) is not None and not same_bits(x, before):
                x[...], has_changed = before, True
        return has_changed

    def forget_objects(self) -> None:
        """The outermost region has ended."""
        self._births, self.sealed, self.reruns = {}, {}, 0

    def writing(self, root: Tracer) -> None:
        for other in self.aliases.made_stale_by_writing(root):
            self.save(Storage(other))
            make_stale(other)
        if self.runs:
            self.runs[-1].save(Storage(root))

    def exporting(self, root: Tracer) -> None:
        self.aliases.exporting(root)
        self.save(Storage(root))

    def refreshing(self, view: Any) -> None:
        if self.runs:
            self.runs[-1].views.append(view)

    def formatting(self) -> None:
        if self.runs and not self.tolerates():
            self.runs[-1].text = self.runs[-1].text or user_line()


def current_stager() -> Stager | None:
    return active_stager.get()  # type: ignore[return-value]


def speculating() -> Stager | None:
    """The stager, if a speculative run is open."""
    stager: Any = active_stager.get()
    return stager if stager is not None and stager.runs else None
