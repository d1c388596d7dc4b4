"""Seeding a generator of `random`."""

import random

from fad.capture.runtime.random import seeding
from fad.core.overrides import intercepts

for _original in (random.Random, random.Random.seed):
    intercepts(_original)(seeding(_original))
