"""fad and its peers behind one JAX-style interface. Each is imported only when asked for."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as onp


def tree_map(f, tree):
    return type(tree)(tree_map(f, t) for t in tree) if isinstance(tree, (list, tuple)) else f(tree)


def python_loop(step, state, xs=None, length=None):
    for x in [None] * length if xs is None else xs:
        state = step(state, x)
    return state


def scanned_loop(scan, step, state, xs=None, length=None):
    return scan(lambda carry, x: (step(carry, x), None), state, xs, length=length)[0]


@dataclass(frozen=True)
class System:
    np: Any
    grad: Callable
    jvp: Callable
    jacfwd: Callable
    vmap: Callable
    loop: Callable = python_loop
    compile: Callable = lambda f: f
    to_native: Callable = lambda array: array
    wait: Callable = lambda result: result
    # Only the systems in `COMPLETE` have the rest.
    scan: Callable | None = None
    hessian: Callable | None = None
    jacrev: Callable | None = None
    special: Any = None
    linalg: Any = None
    stats: Any = None
    conv2d: Callable | None = None  # NCHW images, OIHW filters and "same" padding


def fad_eager():
    from scipy import linalg, special, stats

    import fad.nn  # loaded during a trace, it would put off compiling until the second call

    return replace(
        System(onp, fad.grad, fad.jvp, fad.jacfwd, fad.vmap, scan=fad.scan, hessian=fad.hessian, jacrev=fad.jacrev),
        special=special,
        linalg=linalg,
        stats=stats,
        conv2d=lambda x, w: fad.nn.conv2d(x, w, padding="same"),
    )


def fad_jit(backend):
    import fad

    loop = functools.partial(scanned_loop, fad.scan)
    return replace(fad_eager(), loop=loop, compile=functools.partial(fad.jit, backend=backend))


def jax_eager():
    import jax
    from jax.scipy import linalg, special, stats

    jax.config.update("jax_enable_x64", True)
    transforms = jax.grad, jax.jvp, jax.jacfwd, jax.vmap
    return replace(
        System(jax.numpy, *transforms, to_native=jax.numpy.asarray, wait=jax.block_until_ready),
        scan=jax.lax.scan,
        hessian=jax.hessian,
        jacrev=jax.jacrev,
        special=special,
        linalg=linalg,
        stats=stats,
        conv2d=lambda x, w: jax.lax.conv(x, w, (1, 1), "SAME"),
    )


def jax_jit():
    import jax

    return replace(jax_eager(), loop=functools.partial(scanned_loop, jax.lax.scan), compile=jax.jit)


def autograd():
    """It has no batching, so its users loop, as here."""
    import autograd as ag
    import autograd.numpy as anp

    def jvp(f, primals, tangents):
        return ag.make_jvp(f)(*primals)(*tangents)

    def jacfwd(f):
        return lambda x, *rest: onp.stack([ag.make_jvp(f)(x, *rest)(e)[1] for e in onp.eye(x.size)], -1)

    def stack(rows):
        return [stack(column) for column in zip(*rows)] if isinstance(rows[0], (list, tuple)) else onp.stack(rows)

    def vmap(f, in_axes):
        assert in_axes == (None, 0, 0)
        return lambda shared, *mapped: stack([f(shared, *row) for row in zip(*mapped)])

    return System(anp, ag.grad, jvp, jacfwd, vmap)


def torch_func():
    import torch

    shared = ("cos", "exp", "log", "log1p", "mean", "roll", "sin", "sqrt", "stack", "sum", "tanh", "where")
    np = SimpleNamespace(max=torch.amax, transpose=torch.permute, **{name: getattr(torch, name) for name in shared})

    def vmap(f, in_axes):
        return torch.func.vmap(f, in_dims=in_axes)

    return System(np, torch.func.grad, torch.func.jvp, torch.func.jacfwd, vmap, to_native=torch.as_tensor)


#: name -> (the package that it needs, its constructor)
SYSTEMS = {
    "fad": ("fad", fad_eager),
    "fad.jit": ("llvmlite", functools.partial(fad_jit, "llvm")),
    "fad.jit-numpy": ("fad", functools.partial(fad_jit, "numpy")),
    "autograd": ("autograd", autograd),
    "torch": ("torch", torch_func),
    "jax": ("jax", jax_eager),
    "jax.jit": ("jax", jax_jit),
}

#: The systems that can run every workload. The others have no `scan`, or too little of SciPy.
COMPLETE = ("fad", "fad.jit", "fad.jit-numpy", "jax", "jax.jit")
