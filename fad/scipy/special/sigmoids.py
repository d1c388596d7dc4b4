"""The logistic function."""

from scipy import special

from fad.core.twins import twin
from fad.primitives.transcendental import logistic

twin(special.expit)(logistic)
