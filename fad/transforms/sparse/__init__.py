"""Sparse Jacobians and Hessians, with no pattern from the user.

The derivative is recorded as a linear program. `dependence` walks it with the `rules` and the `sets` to find the
pattern, `colouring` groups the columns and rows whose entries one matrix-vector product gives, and `compression`
computes those products. They need SciPy, so `matrices`, which holds the public functions, imports them on first use.
"""
