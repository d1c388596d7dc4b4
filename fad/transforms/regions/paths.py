"""Runs a statement once for each path through the branches that it takes on traced conditions."""

from __future__ import annotations

import dis
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, TypeVar

from fad.core.errors import FadError, is_fads
from fad.core.ir import Atom
from fad.transforms.regions.images import Camera, Image, Slot
from fad.transforms.regions.obstacles import Mismatch, Obstacle
from fad.transforms.regions.places import Place, Storage
from fad.transforms.regions.runs import MOST_PATHS, Counts, RegionTrace, Run
from fad.transforms.regions.stager import Stager

T = TypeVar("T")

Steps = Generator[None, None, T]
"""A function that has the user's statement run, in its own frame, each time that it yields."""

_MOST_RERUNS = 4000  # of all the statements inside one
_OF_PLAIN_CODE = (IndexError, KeyError, UnboundLocalError, ZeroDivisionError)


class Path:
    """What one run did: its equations and forks, and the changes that it made or the error that it raised."""

    def __init__(self, run: Run, changes: dict[Any, tuple[Place, Any]], error: Exception | None) -> None:
        self.equations, self.forks, self.facts, self.appends = run.equations, run.forks, run.facts, run.appends
        self.serial, self.states, self.changes, self.error = run.serial, run.states, changes, error
        self.images: list[Image | None] = []
        self.containers: list[Any] = []
        self.outputs: list[Atom] = []

    def stale(self) -> dict[Any, Storage]:
        """The arrays that this path has made stale."""
        found = [(place, x) for place, x in self.changes.values() if isinstance(place, Storage)]
        return {place.key: place for place, x in found if Storage(x).is_stale()}

    def photograph(
        self, trace: RegionTrace, places: Sequence[Place], is_live: Callable[[Place], bool], serial: int
    ) -> None:
        """Make the path's changes again, to take the images of the `places` that are live at its end."""
        stager = trace.stager
        with Run(stager, trace) as run:
            trace.extend(self.equations)
            stager.aliases.extend(self.facts)
            for place, value in self.changes.values():
                run.save(place.whole(), always=True)
                place.set(value)
            camera = Camera(stager, serial)
            self.images = [image_of(camera, place) if is_live(place) else None for place in places]
        self.equations, self.containers = run.equations, camera.containers

    def convert(self, trace: RegionTrace, slots: Sequence[Slot], case: int) -> None:
        """Set the outputs, to the values of this `case` in the slots' dtypes."""
        start = trace.size()
        self.outputs = [trace.atom(slot.value(case)) for slot in slots]
        self.equations += trace.cut(start)


def image_of(camera: Camera, place: Place) -> Image:
    image = camera.image(place.get())
    if isinstance(place, Storage):
        image.is_fixed, image.sources = False, ()
    return image


def is_deliberate(error: Exception) -> bool:
    """Whether plain Python would raise this too. Most other errors come from a traced value where none is expected."""
    if isinstance(error, FadError) or (last := error.__traceback__) is None:
        return False
    while last.tb_next is not None:
        last = last.tb_next
    is_raise = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return isinstance(error, _OF_PLAIN_CODE) or (is_raise and not is_fads(last.tb_frame))


def explore(
    trace: RegionTrace, places: Iterable[Place], body: Callable[[], Steps[None]], *, may_commit: bool = False
) -> Steps[list[Path] | None]:
    """Run `body` on each path, and undo each run. It sets the `places` unseen; all else that it sets is reported.

    If it `may_commit` and meets no traced condition, its one run is kept as it is, and the result is `None`.
    """
    stager, paths, places = trace.stager, [], list(places)
    pending: list[tuple[bool, ...]] = [()]
    while pending:
        answers, error = pending.pop(), None
        with Run(stager, trace, answers) as run:
            for place in places:
                run.save(place, always=True)
            try:
                yield from body()
            except Exception as caught:
                error = caught
            if stager.obstacle is not None:
                raise stager.obstacle
            if may_commit and not run.forks:
                run.commit()
                if error is not None:
                    raise error
                return None
            changes = _verified(stager, run, error)
        paths.append(Path(run, changes, error))
        taken = [fork.answer for fork in run.forks]
        pending += [(*taken[:n], False) for n in range(len(answers), len(taken))]
        stager.reruns += bool(pending)
        if len(paths) + len(pending) > MOST_PATHS or stager.reruns > _MOST_RERUNS:
            raise Obstacle("it has too many paths")
    if all(path.error is not None for path in paths):
        raise Mismatch(f"it raises {type(paths[0].error).__name__}")
    return paths


def _verified(stager: Stager, run: Run, error: Exception | None) -> dict[Any, tuple[Place, Any]]:
    """The changes of a run that has ended, or none if it raised an error that the program can raise in its turn."""
    assert run.trace is not None
    if (refused := run.has_refused()) is not None:
        raise Obstacle.of(refused) from refused
    if error is None:
        if run.text is not None:
            raise Obstacle("it turns a traced number into text", run.text)
        return run.changes()
    if not run.forks or not (is_deliberate(error) or (stager.is_tolerant and not isinstance(error, FadError))):
        raise Obstacle.of(error) from error
    if run.trace.is_in_try():
        raise Mismatch(f"a `try` may catch its {type(error).__name__}")
    return {}


def appended(paths: Sequence[Path]) -> Counts:
    """How many items any one of the paths appends."""
    found = {key: [path.appends.get(key, (0, 0)) for path in paths] for path in paths for key in path.appends}
    return {key: (min(n for n, _ in counts), max(n for _, n in counts)) for key, counts in found.items()}
