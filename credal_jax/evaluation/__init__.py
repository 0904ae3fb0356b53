"""Computes figures about any model's predictions, with their intervals."""
