"""Moved to `_core.arrays`. Delete this file once nothing imports it."""

from credal_jax._core.arrays import ABSENT, centre, divide, entropy, log_softmax, masked, softmax

__all__ = ["ABSENT", "centre", "divide", "entropy", "log_softmax", "masked", "softmax"]
