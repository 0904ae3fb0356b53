"""The private half of the pure functions: masks, shape checks and solvers, in JAX alone."""
