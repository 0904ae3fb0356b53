"""A tiny run of the paper's flag files, on synthetic data."""

import json
import re

import numpy as np
import pytest

import credal_jax as cj
from credal_jax.data.synthetic import synthetic_reviews
from experiments.paper.ablations import ABLATIONS
from experiments.tables import ROOT
from tests.support import run_launcher, write_lines

FLAGS = ROOT / "experiments/paper/flags"
# One batch size for all methods, so that they share their compiled code.
_SIZES = "hidden=16", "epochs=3", "min_steps=0", "learning_rate=0.03", "batch_size=32"
TINY = [f"--set={x}" for x in _SIZES]


def flags_of(name):
    """Returns a flag file's methods at one seed each, and its curves."""
    lines = re.findall(
        "^--(?:method|curve|questions)=.*", (FLAGS / f"{name}.flags").read_text(), re.M
    )
    return [re.sub(r":\d+$", "", line) for line in lines]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    rows = synthetic_reviews({"train": 400, "validation": 500, "test": 100})
    write_lines(folder / "reviews.jsonl", rows)
    return folder


@pytest.fixture(scope="module")
def launch(folder, tiny_encoder):
    def run(*flags, data=folder / "reviews.jsonl", **environment):
        own = [f"--data={data}", f"--encoder={tiny_encoder}", f"--runs={folder / 'runs'}"]
        own += ["--seeds=1", "--resamples=0", "--split=test", *TINY]
        return run_launcher("paper", folder, *own, *flags, **environment)

    return run


def values(result, figure):
    return {name: x["figures"][figure]["value"] for name, x in result["methods"].items()}


def test_the_data_sets_flag_files_name_the_same_methods():
    # Only CEBaB has a class named unknown.
    shared = [flag for flag in flags_of("cebab") if flag != "--method=authors_choices"]
    assert flags_of("hatexplain") == flags_of("goemotions") == shared


def test_baselines_learn_and_ablations_change_what_they_should(launch):
    """One process, in which the methods share their fits."""
    result, _ = launch(*flags_of("cebab"), *flags_of("ablations"), "--method=trainable_encoder")
    accuracy, spread = values(result, "accuracy"), values(result, "epistemic_sd")
    ambiguity = values(result, "concept_rho_aleatoric_entropy")
    print(accuracy, ambiguity, values(result, "rho_aleatoric_entropy"))
    assert result["ceilings"]["label"]["value"] > 0.5

    for figures in (accuracy, spread, ambiguity):
        assert figures["paper"] == pytest.approx(figures["unchanged"], rel=1e-3)
    for name in ("kl_alone", "residual_target", "beta_5", "full_covariance", "error_alone"):
        assert (accuracy[name], ambiguity[name]) == (accuracy["unchanged"], ambiguity["unchanged"])
    changed = spread.keys() & ABLATIONS.keys() - {"no_aleatoric_supervision"} | {
        "trainable_encoder"
    }
    assert len({spread[name] for name in changed}) == len(changed) == len(ABLATIONS)
    assert ambiguity["no_aleatoric_supervision"] != ambiguity["unchanged"]
    assert spread["no_aleatoric_supervision"] == spread["unchanged"]
    for (curves,) in result["curves"].values():
        # The start, and three epochs.
        assert [len(set(curve)) for curve in curves.values()] == [4, 4]


def test_an_own_method_an_outside_model_and_a_restart(launch, folder, tmp_path):
    docs = (ROOT / "docs/guides/baselines.md").read_text("utf-8")
    own = tmp_path / "neighbours.py"
    own.write_text(re.search(r"```python\n(.*?)```", docs, re.DOTALL)[1])
    peek = tmp_path / "peek.py"
    peek.write_text(
        own.read_text() + "\nhonest = method\ndef method(bench, seed, rows):\n"
        "    assert not bench.table.votes[rows].any()\n    return honest(bench, seed, rows)\n"
    )
    flags = ["--method=tfidf", f"--method={own}", f"--method={peek}"]
    first, _ = launch(*flags)
    file = folder / "runs/reviews" / first["methods"]["tfidf"]["runs"][0]["file"]
    record = json.loads(file.with_suffix(".run.json").read_text())
    assert record["configuration"]["seed"] == 0
    assert record["commit"] == first["commit"]
    judged = cj.evaluate(file, folder / "reviews.jsonl", resamples=0)
    for name in ("accuracy", "concept_accuracy", "rho_aleatoric_entropy", "auroc_epistemic"):
        assert values(first, name)["tfidf"] == pytest.approx(judged[name].value, abs=1e-4)

    own.write_text(own.read_text() + "# Changed.\n")
    second, log = launch(*flags, f"--outside={file}", "--resamples=4")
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
    result, _ = launch(*flags_of("generative"), *flags, data="maqa", CREDAL_JAX_DATA=tmp_path)
    for found in result["methods"].values():
        assert found["figures"]["accuracy"]["n"] == 12
        assert found["figures"]["kl_divergence"]["value"] > 0
    assert values(result, "epistemic_sd")["p_true"] > 0
