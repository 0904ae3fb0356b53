"""Five classification tasks at the sizes that most users have."""
