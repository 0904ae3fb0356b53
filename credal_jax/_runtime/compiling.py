"""Moved to `_runtime.devices`. Delete this file once nothing imports it."""

from credal_jax._runtime.devices import compiled_with, compiler_options

__all__ = ["compiled_with", "compiler_options"]
