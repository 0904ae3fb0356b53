"""The former place of `identity`, until its users import it from `table`."""

from credal_jax.data.table import identity

__all__ = ["identity"]
