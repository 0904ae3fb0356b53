"""Texts from other sources, on which a model should know that it lacks knowledge."""

import itertools

from credal_jax.data.benchmarks import lines_of, local_file
from credal_jax.errors import CredalError
from experiments.chaosnli import chaos_rows


def foreign_texts(each: int = 600, *, comments: bool = True) -> list[str]:
    """GoEmotions' Reddit comments, unless they are the data itself, and the premises of MNLI."""
    reddit = local_file("goemotions", "test.tsv")
    if reddit is None:
        raise CredalError("--foreign needs GoEmotions and ChaosNLI under CREDAL_JAX_DATA.")
    texts = [line.split("\t")[0] for line in itertools.islice(lines_of(reddit), each * comments)]
    return texts + [row["example"]["premise"] for row in chaos_rows("mnli_m")[:each]]
