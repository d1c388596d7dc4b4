"""`numpy.random` itself, for `import fad.numpy.random`."""

import sys

import numpy.random

sys.modules[__name__] = numpy.random
