"""Notices when the text of a traced float is turned back into a number, or decides what the function does."""

from __future__ import annotations

import io
import numbers
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fad.core import numerals
from fad.core.errors import EscapeError, current_location, user_frame, warn_special_point
from fad.core.numerals import MARKED, TYPE_ONLY, shown
from fad.core.tracing import Tracer, strip_constant

_PARSERS = {
    "builtins": "float complex",
    "ast": "literal_eval",
    "configparser": "getfloat",
    "decimal": "Decimal",
    "fad": "array asarray full",
    "fractions": "Fraction",
    "json": "load loads decode raw_decode",
    "locale": "atof",
    "numpy": """array asarray asanyarray ascontiguousarray fromiter fromregex fromstring fromfile genfromtxt loadtxt
        full full_like __call__ float16 float32 float64 longdouble complex64 complex128""",
    "pandas": "read_csv read_table read_fwf read_json to_numeric astype Series DataFrame",
    "tomllib": "load loads",
}
"""The functions that may parse numbers, by package. `__call__` is that of `np.vectorize`."""

_READERS = frozenset({"load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "getfloat"}).union(
    name for name in _PARSERS["pandas"].split() if name.startswith("read_")
)
"""The parsers whose text may come from a file."""

METHODS = frozenset({"astype", "get", "setdefault", "startswith", "endswith", "find", "rfind", "index", "count"})
"""The methods of arrays, dicts and strings that `of_method` checks."""

_DEEPEST = 6
_LONG = 64
_READ_BACK = (
    "a number is read back from the text of a traced value, so it is a constant and its derivative is lost. Keep the "
    "number itself; to round it, use np.round, and to drop its derivative on purpose, fad.stop_gradient"
)
_CACHED = (
    "a stored number is looked up by the text of a traced value, and has no derivative. If it is a cached result, "
    "bypass the cache when differentiating"
)
_COMPARED = (
    "the text of a traced float is compared or searched, but under jit and vmap that text is only its type, so the "
    "outcome may not be that of the plain code. Test the number itself"
)
_NO_DIGITS = (
    "the text of a traced value is parsed or used as a key, but it is not that of the plain number: its "
    "repr says Traced<...>, and under jit and vmap its text is only its type. Keep the number itself"
)


def _leaves(x: Any, depth: int = 0) -> Iterator[Any]:
    """The items of containers, string arrays and pandas objects. A long list of floats counts as one array."""
    if type(x) is list and len(x) > _LONG and set(map(type, x)) == {float}:
        yield np.array(x)
        return
    if issubclass(type(x), list | tuple | dict) and depth < _DEEPEST:
        for part in x.values() if isinstance(x, dict) else x:
            yield from _leaves(part, depth + 1)
    elif type(x) is np.ndarray and x.dtype.kind in "OSUT":
        yield from _leaves(x.ravel().tolist(), depth + 1)
    elif type(x).__module__.startswith("pandas") and hasattr(x, "to_numpy"):
        yield from _leaves(x.to_numpy(), depth + 1)
    elif type(x) is not Tracer or (x._tag is None and type(x := strip_constant(x)) is not Tracer):
        yield x


def _texts(x: Any) -> list[str]:
    """The strings in `x`, less the literals of the running code, which no formatting has just made."""
    found = [leaf.getvalue() if isinstance(leaf, io.StringIO | io.BytesIO) and not leaf.closed else leaf for leaf in x]
    found = [leaf for leaf in found if isinstance(leaf, str | bytes)]
    if found and (frame := user_frame()) is not None:
        fixed = set(map(id, _leaves(frame.f_code.co_consts)))
        found = [leaf for leaf in found if id(leaf) not in fixed or len(leaf) == 1]  # Python shares single characters
    return [text if isinstance(text, str) else text.decode("latin-1") for text in found]


def _is_number(x: Any, integers: bool = False) -> bool:
    if isinstance(x, np.ndarray):
        return x.dtype.kind in "fc"
    return isinstance(x, numbers.Number) and not isinstance(x, bool if integers else numbers.Integral)


def _as_floats(found: list[Any]) -> list[float]:
    return [x for number in found if isinstance(number, float | np.ndarray) for x in np.ravel(number).real.tolist()]


def _is_marked(texts: list[str], mark: re.Pattern[str]) -> bool:
    """Whether the user's code has a tracer's own text. A package may well inspect what it is given to print."""
    return any(map(mark.search, texts)) and bool(numerals.running()) and current_location().caller is None


def _refuse_marked(texts: list[str], mark: re.Pattern[str] = MARKED) -> None:
    if _is_marked(texts, mark):
        raise numerals.running()[-1][0].refuse(EscapeError(_NO_DIGITS))


def _parse(callee: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], name: str | None) -> Any:
    """Call the parser of this `name`, or with `None`, a function of a package that may be one."""
    reads_files = name in _READERS
    given = list(_leaves((args, kwargs)))
    texts = _texts(given)
    try:
        result = callee(*args, **kwargs)
    except Exception as error:
        _refuse_marked([*texts, str(error)] if not isinstance(error, EscapeError) else [])
        raise
    # The contents of a file or an iterator are not at hand, so the numbers that come out of it are compared instead.
    is_unseen = reads_files and not any(isinstance(x, io.StringIO | io.BytesIO) for x in given)
    found = [x for x in _leaves(result) if _is_number(x, name is not None)] if texts or is_unseen else []
    if found or reads_files:
        _refuse_marked(texts)
    if found and (numerals.are_in_text(texts) or (is_unseen and numerals.are_among(_as_floats(found)))):
        warn_special_point(_READ_BACK)
    return result


def checked(callee: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    """`callee`, which warns if it makes numbers from the text of a traced value."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if shown.get() and numerals.running():
            return _parse(callee, args, kwargs, name)
        return callee(*args, **kwargs)

    return call


def _evaluating(callee: Callable[..., Any]) -> Callable[..., Any]:
    """`eval` or `exec`, which by default use the variables of the frame that calls them."""

    def call(source: Any, globals_: Any = None, locals_: Any = None, /, **options: Any) -> Any:
        globals_, locals_ = options.pop("globals", globals_), options.pop("locals", locals_)
        if globals_ is None:
            globals_, locals_ = sys._getframe(1).f_globals, sys._getframe(1).f_locals if locals_ is None else locals_
        if shown.get() and numerals.running():
            _refuse_marked(texts := _texts([source]))
            if numerals.are_in_text(texts) and not any(map(MARKED.search, texts)):
                warn_special_point(_READ_BACK)
        try:
            return callee(source, globals_, locals_, **options)
        except SyntaxError as error:
            if not (MARKED.search(error.text or "") and numerals.running()):
                raise
            raise numerals.running()[-1][0].refuse(EscapeError(_NO_DIGITS)) from error

    return call


def if_parser(callee: Callable[..., Any], f: Any) -> Callable[..., Any]:
    """`callee`, which runs the library's function `f`, with a check if `f` may parse numbers."""
    if f is eval or f is exec:
        return _evaluating(callee)
    package, name = str(getattr(f, "__module__", "")).partition(".")[0], getattr(f, "__name__", None)
    if name not in _PARSERS.get(package, "").split():
        return callee
    return checked(callee, name)


def compared(x: Any) -> None:
    """`x` is compared, hashed or searched. Call this only if `shown` is not empty."""
    if isinstance(x, str | tuple) and _is_marked([leaf for leaf in _leaves(x) if isinstance(leaf, str)], TYPE_ONLY):
        warn_special_point(_COMPARED)


def looked_up(table: Any, key: Any) -> None:
    """`table[key]` is about to be read. Call this only if `shown` is not empty."""
    if not isinstance(key, str | tuple) or not isinstance(table, dict) or not (texts := _texts(_leaves(key))):
        return
    _refuse_marked(texts, TYPE_ONLY)
    if key in table and numerals.are_in_text(texts) and any(map(_is_number, _leaves(dict.__getitem__(table, key)))):
        warn_special_point(_CACHED)


def of_method(callee: Callable[..., Any], owner: Any, name: str) -> Callable[..., Any]:
    """`callee`, which runs a compiled method of `owner`, with a check. Its `name` is one of `METHODS`."""
    if name == "astype" and shown.get():
        return lambda *args, **kwargs: _parse(lambda _: callee(*args, **kwargs), (owner,), {}, name)
    if isinstance(owner, str) and shown.get():
        compared(owner)
    if not isinstance(owner, dict):
        return callee

    def call(key: Any, /, *default: Any) -> Any:
        if shown.get():
            looked_up(owner, key)
        return callee(key, *default)

    return call
