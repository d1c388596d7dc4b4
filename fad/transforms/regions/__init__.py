"""Stages Python's own loops and branches as `scan`, `while` and `cond`, with no change to the user's source.

A *region* is a statement that fad runs *speculatively*: on traced values that stand for any iteration, as often as it
needs, and with every change undone afterwards. The parts, in the order to read them:

- `stager`: the state of one trace, and the `Obstacle` that makes a statement run as plain Python after all.
- `places`, `runs`: what a run may change, and the journal that undoes it. `effects` refuses any other side effect.
- `paths`: runs a statement once for each path through its branches. `merging` joins the paths with `cond`.
- `images`: the values that the paths leave, as one structure of arrays. `aliases` keeps the arrays' identity.
- `blocks`, `loops`, `carry`: what rewritten code calls for a branch or a loop, and how a loop finds its carry.
- `sequences`, `lists`, `ranges`: what a traced counter can iterate over and index.
- `ragged`, `slicing`, `ragged_functions`: arrays whose length is traced, such as `x[:i]`.
- `calls`, `subscripts`, `comprehensions`: the hooks that bring in those arrays and lists.
- `hooks`: the hooks of the rewritten code. The rewrite is in `fad.capture.source.control`.
"""

from fad.capture.source.recompiling import set_staging_hooks
from fad.transforms.regions import hooks
from fad.transforms.regions.entry import explored, staged
from fad.transforms.regions.obstacles import Obstacle, with_reason

__all__ = ["Obstacle", "explored", "staged", "with_reason"]

set_staging_hooks(hooks)
