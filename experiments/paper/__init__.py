"""The tables of Mukherjee et al. (2026), from one launcher: `python -m experiments.paper`."""
