"""`solve_ivp` where the solver chooses the output times: those of its own steps, and those of events.

SciPy finds the times and the states at them. The time of a step is treated as a constant. The time of an event is
differentiated implicitly, as a root of the event function along the solution.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.capture import hooked
from fad.core.arrays import Array
from fad.core.ir import Program, Type
from fad.core.values import as_result
from fad.overrides.scipy.solver_calls import COUNT, Host, Options, on_host
from fad.process.locks import cached_attribute
from fad.solvers.host import Latest
from fad.solvers.implicit import known_root
from fad.solvers.ode_sensitivity import Flow
from fad.solvers.recording import NUMBER, record
from fad.solvers.solving import at, constants, with_derivatives_of
from fad.solvers.states import as_vector
from fad.transforms.batching.vmap import vmap

_STATISTICS = ("nfev", "njev", "nlu")


def record_events(
    given: Callable[..., Any] | Sequence[Callable[..., Any]] | None, args: tuple[Any, ...], state: Type
) -> tuple[Program | None, list[Options], Sequence[Array]]:
    """Trace the event functions into one program of `(*consts, y, t)`, whose result has an element for each.

    Returns the program, the `terminal` and `direction` of each event, and the constants that the functions close over.
    """
    functions = [] if given is None else [given] if callable(given) else list(given)
    if not functions:
        return None, [], []

    def values(y: Array, t: Array) -> Array:
        return np.stack([as_vector(hooked(f)(t, y, *args), NUMBER, "solve_ivp as an event") for f in functions])

    program, consts = record(values, [state, NUMBER], "solve_ivp", [functions, args])
    return program, [{key: getattr(f, key, 0) or 0 for key in ("terminal", "direction")} for f in functions], consts


class Outline:
    """A solve whose result shapes depend on the values, so the host is called twice: for the lengths, then the arrays.

    Under `jit` the compiled code is guarded on the lengths.
    """

    def __init__(self, field: Program, method: Any, events: Any, settings: list[Options]) -> None:
        self.field, self.method, self.events, self.settings = field, method, events, settings
        self.n_consts = len(field.inputs) - 2

    @cached_attribute
    def _latest(self) -> Latest:
        return Latest()

    def _solve(self, has_times: bool, *args: Any) -> Any:
        *consts, y0, span, t_eval = map(np.array, args)
        values = self.events and on_host(self.events, consts[self.n_consts :])
        events = [functools.partial(lambda i, t, y: values(y, t)[i], i) for i in range(len(self.settings))]
        for event, settings in zip(events, self.settings, strict=True):
            vars(event).update(settings)
        f, jacobian = self.method.functions(self.field, consts[: self.n_consts])
        return self.method.report(f, jacobian, y0, span, t_eval if has_times else None, events or None)

    def _lengths(self, *args: Any) -> list[int]:
        """The index of the terminal event (or -1), the number of output times, and how often each event occurred."""
        self._latest.forget()
        found = self._latest.of(args[1:], lambda: self._solve(*args))
        lengths = [len(t) for t in found.t_events or ()]
        ended = [0 < settings["terminal"] <= n for settings, n in zip(self.settings, lengths, strict=True)]
        return [ended.index(True) if found.status else -1, len(found.t), *lengths]

    def _arrays(self, *args: Any) -> list[Any]:
        found = self._latest.of(args[1:], lambda: self._solve(*args))
        self._latest.forget()
        pairs = [(found.t, np.transpose(found.y)), *zip(found.t_events or (), found.y_events or (), strict=True)]
        return [*[found[name] for name in _STATISTICS], *[x for pair in pairs for x in pair]]

    def _states(self, consts: Sequence[Array], y0: Array, span: Array, times: Array) -> Array:
        flow = Flow(self.field, self.method)
        return flow([*consts[: self.n_consts], y0, np.concatenate([span[:1], times])])[0][1:]

    def _crossing(self, event: int, *args: Array) -> Array:
        """The value of an event function on the solution at each of the times. It is 0 where the event occurs."""
        *consts, y0, span, times = args
        values = vmap(functools.partial(at, self.events, *consts[self.n_consts :]))
        return values(self._states(consts, y0, span, times), times)[:, event]

    def report(self, consts: Sequence[Array], y0: Array, span: Array, t_eval: Array | None) -> tuple[Options, Array]:
        """The fields of SciPy's result that depend on the solve, and the final time as a vector of length 1.

        `consts` holds the constants of the vector field, followed by those of the event functions.
        """
        args, name = constants([*consts, y0, span, np.zeros(0) if t_eval is None else t_eval]), self.method.name
        find_lengths, find_arrays = (functools.partial(f, t_eval is not None) for f in (self._lengths, self._arrays))
        last, *lengths = map(int, Host(find_lengths, [COUNT] * (2 + len(self.settings)), name).bind(*args))
        types = [t for n in lengths for t in (Type((n,), NUMBER.dtype), Type((n, len(y0)), y0.dtype))]
        nfev, njev, nlu, *arrays = Host(find_arrays, [COUNT] * len(_STATISTICS) + types, name).bind(*args)
        (t, *t_events), states = arrays[::2], arrays[1::2]
        for i in np.flatnonzero(lengths[1:]):
            crossing = functools.partial(self._crossing, int(i))
            t_events[i] = known_root(crossing, [*consts, y0, span], t_events[i], "an event of solve_ivp")
        end = span[1:] if last < 0 else t_events[last][-1:]
        t = np.concatenate([span[:1], t[1:-1], end]) if t_eval is None else t_eval[: len(t)]
        y, *y_events = (
            with_derivatives_of(self._states(consts, y0, span, times), found) if len(times) else found
            for times, found in zip([t, *t_events], states, strict=True)
        )
        report: Options = {"t": as_result(t), "y": as_result(y.T), "nfev": nfev, "njev": njev, "nlu": nlu}
        if self.settings:
            y_events = [y if len(y) else y.ravel() for y in y_events]
            report |= {"t_events": list(map(as_result, t_events)), "y_events": list(map(as_result, y_events))}
        return report | ({"status": 1, "message": "A termination event occurred."} if last >= 0 else {}), end
