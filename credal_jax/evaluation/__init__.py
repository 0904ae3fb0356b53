"""Figures about any model's predictions, with their intervals."""
