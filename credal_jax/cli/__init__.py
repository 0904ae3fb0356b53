"""The `credal-jax` command: flags in, one library call, output out."""
