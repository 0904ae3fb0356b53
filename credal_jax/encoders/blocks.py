"""Moved to `encoders.backbone`. Delete this file once nothing imports it."""

from credal_jax.encoders.backbone import Dense

__all__ = ["Dense"]
