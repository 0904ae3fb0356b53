"""ChaosNLI (Nie et al., 2020): pairs of sentences with 100 votes each."""

from typing import Any

from credal_jax.data.benchmarks import json_lines, local_file
from credal_jax.errors import CredalError

PARTS = ("snli", "mnli_m")


def chaos_rows(part: str) -> list[dict[str, Any]]:
    file = local_file("chaosnli", f"chaosNLI_{part}.jsonl")
    if file is None:
        raise CredalError(f"Put chaosNLI_{part}.jsonl.gz into chaosnli/ under CREDAL_JAX_DATA.")
    return json_lines(file)
