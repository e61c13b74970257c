"""Kernel calls from an operator's own NumPy definition, where it has no kernel written for it.

The definition runs once, while preparing, on stand-ins for its operands. Each NumPy function that
it applies becomes a call of the compiled loop that NumPy itself would use. Results keep their bits,
and at run time there is no Python, the intermediate values stay in the cache, and threads share
the work.
"""

from quantref.runtime.cpu.tracing.array import Trace, Traced
from quantref.runtime.cpu.tracing.steps import traced_codes, traced_result

__all__ = ["Trace", "Traced", "traced_codes", "traced_result"]
