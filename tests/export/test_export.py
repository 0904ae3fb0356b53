import dataclasses
import importlib.util
import json
import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import credal_jax as cj
from credal_jax.cli.main import main
from credal_jax.data.synthetic import synthetic_reviews
from credal_jax.decisions.policy import ACTIONS
from credal_jax.encoders.encoder import Encoder
from credal_jax.export import folder
from credal_jax.export.onnx_model import run_sorted
from credal_jax.model.calibration import unbiased_rows
from tests.promises.store import RELEASES
from tests.support import write_lines

EXAMPLE = Path(__file__).parents[2] / "examples/run_onnx.py"
STORED = RELEASES / "0.2.0"

pytestmark = pytest.mark.filterwarnings("ignore:.*(texts were cut|have drifted)")


def export(model, out, *flags):
    return main(["export", str(model), f"--out={out}", *map(str, flags)])


def export_stored(out, *flags):
    return export(STORED / "default", out, f"--encoder={STORED / 'encoder'}", *flags)


def stored(release, preset):
    return cj.load(RELEASES / release / preset, encoder=RELEASES / release / "encoder")


def altered(model, **spec):
    old = model._contents.encoder
    encoder = Encoder(dataclasses.replace(old.spec, **spec), old.tokenizer)
    return cj.Model(dataclasses.replace(model._contents, encoder=encoder))


def run_texts(out, model, texts):
    session = onnxruntime.InferenceSession(out / "model.onnx")
    return run_sorted(session, model._contents.encoder.tokenize(texts))


def check_rows(out, outputs, rows):
    """Reads the outputs as the docs say, by `export.json` alone, and compares every field."""
    about = json.loads((out / "export.json").read_text())
    names, classes = [slot["name"] for slot in about["slots"]], about["slots"][0]["classes"]
    assert len(rows) == len(outputs["action"]) > 0
    for item, row in enumerate(rows):
        own = {name: np.asarray(x[item]) for name, x in outputs.items()}
        assert about["actions"][own["action"]] == row["action"]
        assert list(np.array(classes)[own["label_set"]]) == row["label_set"]
        assert classes[own["label_from_concepts"]] == row["label_from_concepts"]
        assert names[own["ask_about"]] == row["ask_about"]
        for name in ("epistemic", "aleatoric", "risk", "concept_share", "novelty"):
            assert own.get(name) == pytest.approx(row.get(name), abs=1e-3), name
        if row.get("similar") and "training_ids" in about:
            assert about["training_ids"][own["similar"][0]] in row["similar"]
        for index, part in enumerate([row, *row["concepts"].values()]):
            assert about["slots"][index]["classes"][own["labels"][index]] == part["label"]
            assert own["skewed"][index] == part["skewed"]
            for name in ("probabilities", "lower", "upper", "epistemic_by_class"):
                expected = list(part[name].values())
                assert_allclose(own[name][index, : len(expected)], expected, atol=1e-3)
            for name in ("slot_epistemic", "slot_aleatoric", "contribution", "influence"):
                if index:
                    assert_allclose(own[name][index], part[name.removeprefix("slot_")], atol=1e-3)


def predicted(model, items):
    return [row.to_dict() for row in model.predict(items)]


@pytest.mark.parametrize(("release", "preset"), [("0.1.0", "default"), ("0.1.0", "paper")])
def test_a_stored_model_exports_to_its_stored_rows(release, preset, tmp_path):
    old, out = RELEASES / release, tmp_path / "out"
    assert export(old / preset, out, "--format=onnx", f"--encoder={old / 'encoder'}") == 0
    texts = cj.read_votes(old / "votes.jsonl").split("test").texts
    rows = list(map(json.loads, (old / f"{preset}.jsonl").read_text().splitlines()))
    check_rows(out, run_texts(out, stored(release, preset), texts), rows)


def test_the_example_predicts_as_the_model_does(tmp_path, monkeypatch, capsys):
    """With a gate, a guard, a prefix and flagged texts, from the first of two encoder layers."""
    model = altered(stored("0.2.0", "default"), prefix="the ", layer=1)
    folder.write_export(model, tmp_path, "onnx")
    texts = [*cj.read_votes(STORED / "votes.jsonl").texts[:40], "", "日本語 ok", "good " * 50]
    rows = predicted(model, texts)
    assert [row["flags"] for row in rows[-3:]] == [["empty"], ["unknown_tokens"], ["truncated"]]
    monkeypatch.setattr(sys, "argv", ["run_onnx.py", str(tmp_path), *texts])
    capsys.readouterr()
    names = runpy.run_path(str(EXAMPLE))
    assert names["inputs"]["flagged"].tolist() == [bool(row["flags"]) for row in rows]
    for found, row in zip(map(json.loads, capsys.readouterr().out.splitlines()), rows, strict=True):
        assert (found["labels"]["label"], found["action"]) == (row["label"], row["action"])
        for name in ("epistemic", "aleatoric", "risk"):
            assert found[name] == pytest.approx(row[name], abs=1e-3)
    assert len(EXAMPLE.read_text().splitlines()) < 40
    graph = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(graph)
    loops = [x.g for node in graph.graph.node for x in node.attribute if x.HasField("g")]
    node_names = [node.name for part in (graph.graph, *loops) for node in part.node]
    assert len(set(node_names) - {""}) == len(node_names)
    assert sum(node.op_type == "Gelu" for node in graph.graph.node) == 1


def test_a_tuned_model_exports_for_any_batch(tmp_path):
    tuned_model = stored("0.2.0", "tuned")
    folder.write_export(tuned_model, tmp_path, "onnx", training_ids=True)
    texts = cj.read_votes(STORED / "votes.jsonl").split("test").texts
    texts = [*texts[:20], ("Good food.", "Slow staff."), "", "good " * 400]
    assert "training_ids" in json.loads((tmp_path / "export.json").read_text())
    rows = predicted(tuned_model, texts)
    check_rows(tmp_path, run_texts(tmp_path, tuned_model, texts), rows)
    check_rows(tmp_path, run_texts(tmp_path, tuned_model, texts[:1]), rows[:1])


def test_a_model_of_features_exports_to_onnx(default_model, table, tmp_path):
    folder.write_export(default_model, tmp_path, "onnx")
    test, session = table.split("test"), onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found = session.run(None, {"features": test.features})
    outputs = dict(zip([output.name for output in session.get_outputs()], found, strict=True))
    check_rows(tmp_path, outputs, predicted(default_model, test))
    assert sorted(file.name for file in tmp_path.iterdir()) == ["export.json", "model.onnx"]


def test_stablehlo_replaces_only_an_export_and_gives_the_stored_rows(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    assert export_stored(tmp_path, "--overwrite") == 2
    assert "is not an export" in capsys.readouterr().err
    (tmp_path / "export.json").write_text('{"format": "credal_jax export"}')
    (tmp_path / "model.onnx").write_text("old")
    assert export_stored(tmp_path) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert export_stored(tmp_path, "--overwrite") == 0
    files = ["export.json", "model.stablehlo", "notes.txt", "tokenizer.json"]
    assert sorted(file.name for file in tmp_path.iterdir()) == files
    assert json.loads((tmp_path / "export.json").read_text())["jax_version"] == jax.__version__
    written = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    contents = stored("0.2.0", "default")._contents
    assert contents.indexed_ids[0].encode() not in written
    assert contents.trained_on[0].tobytes() not in written
    assert all(path.encode() not in written for path in (*cj.__path__, sys.prefix, str(STORED)))

    page = (EXAMPLE.parents[1] / "docs/guides/deploy.md").read_text("utf-8")
    code = page.split("```python\n")[1].split("```")[0].replace('"exported"', repr(str(tmp_path)))
    texts = list(cj.read_votes(STORED / "votes.jsonl").split("test").texts)
    exec(code.replace('["Great pasta, but we waited an hour."]', repr(texts)), names := {})
    rows = list(map(json.loads, (STORED / "default.jsonl").read_text().splitlines()))
    check_rows(tmp_path, jax.device_get(names["outputs"]), rows)


def test_8_bits_are_calibrated_on_their_own_scores_whatever_the_batch(tmp_path):
    tuned_model = stored("0.2.0", "tuned")
    data = write_lines(tmp_path / "new.jsonl", synthetic_reviews({"validation": 300}, seed=1))
    out, share = tmp_path / "out", "--unfamiliar_share=0.2"
    assert export(STORED / "tuned", out, data, "--bits=8", share) == 0
    types = [node.op_type for node in onnx.load(out / "model.onnx").graph.node]
    assert types.count("MatMulInteger") == 2 * 6  # The layers' own products, and no head's.
    with pytest.warns(cj.CredalWarning, match="left out of calibration"):
        used = unbiased_rows(tuned_model._contents, cj.read_votes(data))
    outputs, own = run_texts(out, tuned_model, used.texts), tuned_model.predict(used)
    assert 2e-5 < np.abs(outputs["probabilities"][:, 0] - own.probabilities).max() < 0.2
    session, encoder = (
        onnxruntime.InferenceSession(out / "model.onnx"),
        tuned_model._contents.encoder,
    )
    alone = [run_sorted(session, [tokens]) for tokens in encoder.tokenize(used.texts[:50])]
    for name in ("probabilities", "epistemic", "risk", "action"):
        assert_allclose([row[name][0] for row in alone], outputs[name][:50], atol=1e-5)
    # The threshold is an order statistic of the quantised scores, and not of the model's.
    about, rank = json.loads((out / "export.json").read_text()), int(np.ceil(0.8 * (len(used) + 1)))
    quantised, exact = (np.sort(x)[rank - 1] for x in (outputs["epistemic"], own.epistemic))
    assert about["thresholds"]["epistemic"] == pytest.approx(quantised, rel=1e-5)
    assert about["thresholds"]["epistemic"] != pytest.approx(exact, rel=1e-5)
    assert (about["bits"], about["model_id"] != tuned_model.id) == (8, True)
    lacking = np.isin(np.array(ACTIONS)[outputs["action"]], ["data", "abstain"])
    assert lacking[outputs["epistemic"] > quantised * (1 + 1e-5)].mean() == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--bits=8"], "holds no text"),
        (["--bits=4"], "32 or 8"),
        (["--format=tflite"], "stablehlo or onnx"),
        (["--bits=8", "--format=stablehlo"], "is for --format=onnx"),
        ([STORED / "votes.jsonl"], "DATA is for --bits=8"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(flags, message, tmp_path, capsys):
    assert export_stored(tmp_path / "out", *flags) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_exported_is_refused(default_model, tmp_path, monkeypatch):
    with pytest.raises(cj.CredalError, match="each text of a pair"):
        folder.write_export(
            altered(stored("0.2.0", "default"), pair_pooling="mean"), tmp_path, "onnx"
        )
    with pytest.raises(cj.CredalError, match="fitted on features"):
        folder.write_export(default_model, tmp_path, "onnx", 8)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(cj.CredalError, match=r"\.\[onnx\]"):
        folder.write_export(default_model, tmp_path, "onnx")
