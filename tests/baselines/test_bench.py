import numpy as np
import pytest

import credal_jax as cj
from credal_jax.baselines import METHODS, Bench
from credal_jax.data.synthetic import synthetic_reviews
from tests.support import SMALL, quietly, synthetic_rows


def test_a_method_runs_through_public_names_alone():
    table = cj.read_votes(synthetic_rows(0, 300, 60, 60))
    bench, rows = Bench(table, **SMALL), np.arange(360, 420)
    assert not bench.table.votes[rows].any()
    found = METHODS["max_probability"](bench, 0, rows)
    assert (found.probabilities[:, 0].argmax(-1) == table.votes[rows, 0].argmax(-1)).mean() > 0.6


def test_texts_are_encoded(tiny_encoder):
    rows = synthetic_reviews({"train": 20, "validation": 10})
    bench = quietly(Bench, rows, level="tokens", encoder=str(tiny_encoder))
    assert len(bench.vectors) == 30
    assert bench.vectors.std() > 0


def test_what_a_bench_refuses():
    with pytest.raises(cj.CredalError, match="in train and in validation"):
        Bench(synthetic_rows(0, 60, 0, 0))
    with pytest.raises(cj.CredalError, match="level must be"):
        Bench(synthetic_rows(0, 60, 60, 0), level="candidates")
