"""Elementwise functions that a composition would compute too coarsely."""

import numpy as np

from quantref.ops.declaration import operator
from quantref.ops.unary import Unary


@operator
class Log1p(Unary):
    """`log(1 + x)`, accurate near zero."""

    function = np.log1p


@operator
class Expm1(Unary):
    """`exp(x) - 1`, accurate near zero."""

    function = np.expm1
