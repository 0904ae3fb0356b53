"""A tiny run of each of the paper's flag files, on synthetic data."""

import json
import re

import numpy as np
import pytest

import credal_jax as cj
from credal_jax.data.synthetic import synthetic_reviews
from experiments.tables import ROOT
from tests.support import run_launcher, write_lines

FLAGS = ROOT / "experiments/paper/flags"
TINY = [f"--set={x}" for x in ("hidden=16", "epochs=3", "min_steps=0", "learning_rate=0.03")]


@pytest.fixture
def launch(tmp_path, tiny_encoder):
    rows = synthetic_reviews({"train": 400, "validation": 500, "test": 100})
    write_lines(tmp_path / "reviews.jsonl", rows)

    def run(name, *flags, data=tmp_path / "reviews.jsonl", **environment):
        """The flag file's methods at one seed each, on our data and encoder."""
        lines = (FLAGS / f"{name}.flags").read_text().splitlines() if name else []
        own = [re.sub(r":\d+$", "", x) for x in lines if not re.match("#|--encoder|--foreign", x)]
        own += [f"--data={data}", f"--encoder={tiny_encoder}", f"--runs={tmp_path / 'runs'}"]
        own += ["--seeds=1", "--resamples=4", "--split=test", *TINY]
        return run_launcher("paper", tmp_path, *own, *flags, **environment)

    return run


def values(result, figure):
    return {name: x["figures"][figure]["value"] for name, x in result["methods"].items()}


def test_every_method_learns_from_tokens(launch):
    result, _ = launch("cebab", "--set=epochs=6")
    assert len(result["methods"]) == 14
    accuracy = values(result, "accuracy")
    # These two start slowly.
    assert min(accuracy.pop(name) for name in ("paper", "cbdl", "cbdl_width")) > 0.4
    assert min(accuracy.values()) > 0.7, accuracy
    assert values(result, "rho_aleatoric_entropy")["entropy_regressor"] > 0.3
    assert result["ceilings"]["label"]["value"] > 0.5


def test_the_data_sets_flag_files_name_the_same_methods():
    cebab, *others = (
        re.findall("--method=.*", (FLAGS / f"{name}.flags").read_text())
        for name in ("cebab", "hatexplain", "goemotions")
    )
    cebab.remove("--method=authors_choices")  # Only CEBaB has a class named unknown.
    assert others == [cebab, cebab]


def test_ablations_change_what_they_should(launch):
    result, _ = launch("ablations", "--method=paper", "--method=trainable_encoder")
    accuracy, spread = values(result, "accuracy"), values(result, "epistemic_sd")
    ambiguity = values(result, "concept_rho_aleatoric_entropy")
    for figures in (accuracy, spread, ambiguity):
        assert figures["paper"] == pytest.approx(figures["unchanged"], rel=1e-3)
    for name in ("kl_alone", "residual_target", "beta_5", "full_covariance", "error_alone"):
        assert (accuracy[name], ambiguity[name]) == (accuracy["unchanged"], ambiguity["unchanged"])
    changed = spread.keys() - {"paper", "no_aleatoric_supervision"}
    assert len({spread[name] for name in changed}) == len(changed)
    assert ambiguity["no_aleatoric_supervision"] != ambiguity["unchanged"]
    assert spread["no_aleatoric_supervision"] == spread["unchanged"]
    for (curves,) in result["curves"].values():
        # The start, and three epochs.
        assert [len(set(curve)) for curve in curves.values()] == [4, 4]


def test_an_own_method_an_outside_model_and_a_restart(launch, tmp_path):
    docs = (ROOT / "docs/guides/baselines.md").read_text("utf-8")
    own = tmp_path / "neighbours.py"
    own.write_text(re.search(r"```python\n(.*?)```", docs, re.DOTALL)[1])
    peek = tmp_path / "peek.py"
    peek.write_text(
        own.read_text() + "\nhonest = method\ndef method(bench, seed, rows):\n"
        "    assert not bench.table.votes[rows].any()\n    return honest(bench, seed, rows)\n"
    )
    flags = ["--method=tfidf", f"--method={own}", f"--method={peek}"]
    first, _ = launch(None, *flags)
    file = tmp_path / "runs/reviews" / first["methods"]["tfidf"]["runs"][0]["file"]
    record = json.loads(file.with_suffix(".run.json").read_text())
    assert record["configuration"]["seed"] == 0
    assert record["commit"] == first["commit"]
    judged = cj.evaluate(file, tmp_path / "reviews.jsonl", resamples=0)
    for name in ("accuracy", "concept_accuracy", "rho_aleatoric_entropy", "auroc_epistemic"):
        assert values(first, name)["tfidf"] == pytest.approx(judged[name].value, abs=1e-4)

    own.write_text(own.read_text() + "# Changed.\n")
    second, log = launch(None, *flags, f"--outside={file}")
    assert re.findall(r"(Skipping|Running) ([a-z]+)", log) == [
        ("Skipping", "tfidf"),
        ("Running", "neighbours"),
        ("Skipping", "peek"),
    ]
    same = second["methods"][f"{file.stem} (outside)"]["differences"]
    assert (same["accuracy"]["value"], same["accuracy"]["p"]) == (0, 1)


@pytest.fixture
def tiny_generators(tmp_path, tiny_encoder):
    pytest.importorskip("torch")
    import transformers as hf

    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_file=f"{tiny_encoder}/tokenizer.json", pad_token="[PAD]"
    )
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    sizes = {"vocab_size": len(tokenizer), "num_hidden_layers": 1, "num_attention_heads": 1}
    speaker = hf.T5Config(d_model=8, d_ff=8, decoder_start_token_id=0, num_layers=1, **sizes)
    judge = hf.BertConfig(hidden_size=8, id2label={0: "neutral", 1: "entailment"}, **sizes)
    for flag, model in {
        "generator": hf.T5ForConditionalGeneration(speaker),
        "entailment": hf.BertForSequenceClassification(judge),
    }.items():
        model.save_pretrained(tmp_path / flag)
        tokenizer.save_pretrained(tmp_path / flag)
    return [f"--{flag}={tmp_path / flag}" for flag in ("generator", "entailment")]


def test_candidate_ranking_and_generation(launch, tmp_path, tiny_generators):
    generator = np.random.default_rng(0)
    rows = [
        {
            "question": f"name number {i}",
            "answers": [[f"{i} {word}"] for word in ("soup", "fish", "bread")],
            "counts": generator.integers(9, size=3).tolist(),
        }
        for i in range(100)
    ]
    write_lines(tmp_path / "maqa_star.jsonl", rows)
    flags = ["--questions=12", "--method=p_true_surrogate", *tiny_generators]
    result, _ = launch("generative", *flags, data="maqa", CREDAL_JAX_DATA=tmp_path)
    for found in result["methods"].values():
        assert found["figures"]["accuracy"]["n"] == 12
        assert found["figures"]["kl_divergence"]["value"] > 0
    assert values(result, "epistemic_sd")["p_true"] > 0
