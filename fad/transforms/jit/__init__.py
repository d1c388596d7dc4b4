"""`jit` and `make_program`: the wrapper, its cache keys, and the guards on what a function depends on."""

from fad.transforms.jit.wrapper import jit, make_program

__all__ = ["jit", "make_program"]
