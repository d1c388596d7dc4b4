"""`fad.debug.callback` and `fad.debug.print`."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any

from fad.capture.analysis.observer import observers
from fad.core.arrays import Array
from fad.core.errors import ArgumentError, warn
from fad.core.numerals import TYPE_ONLY
from fad.primitives.callbacks import call_back
from fad.transforms.control.bodies import Operands, check_callable
from fad.transforms.control.callback import rebuilt


class _Routine:
    """The user's function, as one of a flat list of plain arrays."""

    def __init__(self, f: Callable[..., Any], arguments: Operands) -> None:
        self.f, self.arguments, self.__name__ = f, arguments._replace(values=[]), getattr(f, "__name__", "a function")

    def __call__(self, values: Sequence[Array]) -> None:
        args, kwargs = rebuilt(self.arguments, values)
        token = observers.set(())
        try:
            self.f(*args, **kwargs)
        finally:
            observers.reset(token)


def callback(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Call `f` on the real values of the arguments each time that the code gets here, compiled or not.

    The calls are made in order and once each, even where a reverse pass runs the code again. Under `vmap` there is one
    for each member. `f` gets copies, and its result is ignored.

    >>> seen = []
    >>> def step(i, x):
    ...     fad.debug.callback(seen.append, x)
    ...     return 2 * x
    >>> _ = fad.jit(lambda x: fad.fori_loop(0, 3, step, x))(1.0)
    >>> seen
    [1.0, 2.0, 4.0]
    """
    check_callable(f, "debug.callback")
    arguments = Operands.of((args, kwargs))
    call_back(_Routine(f, arguments), arguments.values)


def _print_formatted(format: str, /, *args: Any, **kwargs: Any) -> None:
    builtins.print(format.format(*args, **kwargs), flush=True)


def print(format: str, /, *args: Any, **kwargs: Any) -> None:
    """Print `format.format(*args, **kwargs)` with real values, whenever `callback` would call.

    >>> @fad.jit
    ... def square(x):
    ...     fad.debug.print("x = {:.1f}, and its square {y}", x, y=x * x)
    >>> square(2.0), square(3.0)
    x = 2.0, and its square 4.0
    x = 3.0, and its square 9.0
    (None, None)
    """
    if not isinstance(format, str):
        raise ArgumentError('debug.print takes a format and then its values, as in fad.debug.print("x = {}", x)')
    if TYPE_ONLY.search(format):
        warn(
            "this text was made while tracing, as an f-string is, so it shows a type in place of a value. Pass a "
            'format and then its values, as in fad.debug.print("x = {:.3f}", x)'
        )
    callback(_print_formatted, format, *args, **kwargs)
