"""From scores to what to do: actions, label sets and risk."""
