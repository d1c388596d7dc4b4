"""The front ends and rules of `scan`, `while_loop`, `cond`, `checkpoint` and calls back into Python."""
