"""Channel equalization: one scale serves a tensor better once its channels have like ranges."""

from quantref.quantization.equalization.factors import Factors, choose_factors
from quantref.quantization.equalization.rewriting import UNIT, Equalized, rewrite

__all__ = ["UNIT", "Equalized", "Factors", "choose_factors", "rewrite"]
