"""From scores to decisions: risk, label sets and actions, and the calibrators that fit them."""
