"""The frozen encoder, and the cache of what it computed."""
