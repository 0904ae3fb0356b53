"""From people's files to the vote table."""
