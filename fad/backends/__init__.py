"""From a `Program` to a fast callable: the shared `passes`, and then one back end. `backend` lists them."""

from fad.backends.backend import compile_program, resolve_backend, usable_backend

__all__ = ["compile_program", "resolve_backend", "usable_backend"]
