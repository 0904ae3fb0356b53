"""Streaming, pooled states, several seeds at once, and what a new process has to load."""

import json
import warnings

import jax
import numpy as np
import pytest

import credal_jax as cj
from credal_jax.cli.main import main
from credal_jax.data import blocks
from credal_jax.data.synthetic import synthetic_reviews
from credal_jax.presets import paper
from tests.support import SMALL, finish, start, write_lines


def test_seeds_together_are_the_models_of_separate_fits(table, paper_model):
    other, same = cj.fit_seeds(table, "paper", [3, 0], projection="none", **SMALL)
    assert same.id == paper_model.id
    assert other.id == cj.fit(table, "paper", 3, projection="none", **SMALL).id != same.id
    with pytest.raises(cj.CredalError, match="seeds as a list"):
        cj.fit_seeds(table, seeds=5)


def test_projecting_once_gives_the_model_of_projecting_in_each_step(table, monkeypatch):
    once = cj.fit(table, "paper", 2, **SMALL)
    monkeypatch.setattr(paper, "_MOST_PROJECTED", 0)
    each = cj.fit(table, "paper", 2, **SMALL)
    for a, b in zip(*(jax.tree.leaves(model.params) for model in (once, each)), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-3)
    first = cj.fit(table, "paper", 0, **SMALL).params["mean"]["constants"]["projection"]
    assert not np.allclose(first, once.params["mean"]["constants"]["projection"])


def test_a_stream_gives_the_rows_of_predict_and_warns_once(default_model, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "STREAM_BYTES", 0)
    vectors = 3 * np.random.default_rng(0).normal(size=(4500, 8))
    file = write_lines(tmp_path / "items.jsonl", [{"features": x} for x in vectors.tolist()])
    with pytest.warns(cj.CredalWarning, match="drifted") as caught:
        parts = list(default_model.stream(file))
    assert ([len(part) for part in parts], len(caught)) == ([4096, 404], 1)
    with pytest.warns(cj.CredalWarning, match="drifted"):
        whole = default_model.predict(file)
    assert parts[1][-1].id == whole[-1].id == "4499"
    np.testing.assert_allclose(np.concatenate([p.risk for p in parts]), whole.risk, atol=1e-5)
    default_model.save(tmp_path / "model")
    with warnings.catch_warnings():
        assert not main(["predict", f"{tmp_path}/model", str(file), f"--out={tmp_path}/out.jsonl"])
    written = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [row["action"] for row in written] == whole.action.tolist()


ONE_TEXT = """
import sys, credal_jax as cj
print(cj.load(sys.argv[1]).predict(["The soup was lovely."])[0].risk)
print([name for name in ("scipy.stats", "sklearn", "transformers", "optax") if name in sys.modules])
"""


def test_a_pooled_model_keeps_no_tokens_and_a_new_process_keeps_its_compiled_code(
    tiny_encoder, cache, tmp_path, monkeypatch
):
    rows = synthetic_reviews({"train": 200, "validation": 500})
    model = cj.fit(rows, encoder=tiny_encoder, states="pooled", **SMALL)
    assert max(file.stat().st_size for file in cache.rglob("*.tokens.npy")) < 200
    model.save(tmp_path / "model")
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    risk, slow_imports = finish(start("-c", ONE_TEXT, tmp_path / "model"))[0].splitlines()
    assert float(risk) == pytest.approx(model.predict(["The soup was lovely."])[0].risk, abs=1e-4)
    assert slow_imports == "[]"
    assert any((cache / "compiled").iterdir())


def test_help_does_not_load_jax():
    code = (
        "import sys; from credal_jax.cli.main import main; main(['fit', '-h']); print(sys.modules)"
    )
    out, _ = finish(start("-c", code))
    assert "--precision" in out
    assert "'jax'" not in out
