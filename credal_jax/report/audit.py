"""Forwards to `auditing.audit` until the package and the command import it from there."""

from credal_jax.auditing.audit import FILES, Audit, audit, check_target

__all__ = ["FILES", "Audit", "audit", "check_target"]
