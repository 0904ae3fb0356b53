"""Moved to `encoders.encoder`. Delete this file once nothing imports it."""

from credal_jax.encoders.encoder import embed

__all__ = ["embed"]
