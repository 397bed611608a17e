"""Commands that work along rows: softmax and its kin, norms, losses and attention.

All are definitions. The narrow floats mostly work in float64 and round once. float64 has no wider
type, so there the bodies scale by powers of two and carry rounding errors along.
"""

from . import attention, channels, losses, norms, softmax

__all__ = ["attention", "channels", "losses", "norms", "softmax"]
