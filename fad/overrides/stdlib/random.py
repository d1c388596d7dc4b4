"""Creating and seeding a `random.Random`, which decides whether draws from it are allowed while tracing."""

import random

from fad.capture.runtime.random import seeding
from fad.core.overrides import intercepts

for _original in (random.Random, random.Random.seed):
    intercepts(_original)(seeding(_original))
