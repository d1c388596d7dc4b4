"""Finds the points that the user's code treats specially, where the derivative of the path taken is not the function's.

`watch` notes each operation of a function that is being differentiated, and `closeness` cheaply tests whether a site (a
comparison, a rounding or a kink; see `fad.core.sites`) is about to switch. Only then does `inspection` replay the notes
at points nearby, without the user's function. `thin_paths` looks there for a Python branch that holds only at the point
itself, and `slopes` for a smooth result with the wrong slope. `compiled` does the cheap test in compiled code.
"""
