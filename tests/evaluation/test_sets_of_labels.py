"""Sets of labels: their figures, and their files."""

import csv
import dataclasses

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score

import credal_jax as cj
from credal_jax.data.prediction_files import holds_only_predictions, read_rows, write_rows

NAMES = np.array(["=bill", "food; drink", "staff", "view"])
FIELDS = {
    "labels",
    *(f.name for x in (cj.Prediction, cj.SlotPrediction) for f in dataclasses.fields(x)),
}
GENERATOR = np.random.default_rng(0)
TRUTH = GENERATOR.random((200, 4)) < [0.2, 0.7, 0.3, 0.1]
SAID = TRUTH ^ (GENERATOR.random((200, 4)) < 0.1)


def table_of(sets, **columns):
    rows = [{"id": i, "text": f"t{i}", "topics": [NAMES[x].tolist()]} for i, x in enumerate(sets)]
    rows = [row | {name: x[i] for name, x in columns.items()} for i, row in enumerate(rows)]
    return cj.read_votes(rows, multi_label="topics", **{name: name for name in columns})


def output_rows():
    return [
        {
            "id": str(i),
            "label": None,
            "probabilities": None,
            "risk": 0.1,
            "action": "trust" if i < 100 else "review",
            "concepts": {
                name: {
                    "label": "yes" if x else "no",
                    "probabilities": {"no": 0.9 - 0.8 * x, "yes": 0.1 + 0.8 * x},
                }
                for name, x in zip(NAMES.tolist(), said.tolist(), strict=True)
            },
            "model_id": "m",
            "labels": NAMES[said].tolist(),
        }
        for i, said in enumerate(SAID)
    ]


def reference(truth, said, prefix=""):
    return {
        f"{prefix}exact_match": accuracy_score(truth, said),
        f"{prefix}micro_f1": f1_score(truth, said, average="micro"),
        f"{prefix}macro_f1": f1_score(truth, said, average="macro"),
    }


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_each_file_gives_the_figures_of_scikit_learn(suffix, tmp_path):
    table, file = table_of(TRUTH), tmp_path / f"rows{suffix}"
    write_rows(output_rows(), file, table.slots)
    result = cj.evaluate(file, table, resamples=0)
    commonest = np.tile([False, True, False, False], (200, 1))
    expected = reference(TRUTH, SAID) | reference(TRUTH, commonest, "constant_")
    expected["trusted_error"] = 1 - accuracy_score(TRUTH[:100], SAID[:100])
    assert {name: result[name].value for name in expected} == pytest.approx(expected)
    each = [result.concepts[name]["f1"].value for name in NAMES]
    assert each == pytest.approx(f1_score(TRUTH, SAID, average=None))
    line = next(line for line in str(result).splitlines() if "Micro F1" in line)
    assert line.split()[-3:-1] == [str(result[x]) for x in ("micro_f1", "constant_micro_f1")]
    assert "undefined" not in str(result)
    assert holds_only_predictions(file, FIELDS)
    assert ("concepts" in next(read_rows(file))) == (suffix != ".csv")


def test_a_csv_has_a_few_columns_and_an_edit_is_noticed(tmp_path):
    write_rows(output_rows(), file := tmp_path / "rows.csv", table_of(TRUTH).slots)
    text = file.read_text("utf-8-sig")
    header, *rows = csv.reader(text.splitlines())
    assert header == ["id", "labels", "action", "risk", "label_probabilities", "model_id"]
    assert {"staff; view", "'=bill", "[]", '["food; drink"]'} <= {row[1] for row in rows}
    file.write_text(text.replace(",staff,", ",view,", 1), "utf-8-sig")
    assert not holds_only_predictions(file, FIELDS)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize(
    "edit",
    [
        {},
        {"label": "b"},
        {"answer": "a"},
        {"rating": 4},
        {"labels": ["a"]},
        {"concepts": {"c": {"label": "y", "probabilities": {"x": 0.6, "y": 0.4}}}},
    ],
)
def test_a_file_that_a_person_has_worked_on_is_no_earlier_output(suffix, edit, tmp_path):
    row = {"label": "=a", "probabilities": {"=a": 0.7, "b": 0.3}, "model_id": "m", "meta": {"k": 1}}
    write_rows([row | edit], file := tmp_path / f"rows{suffix}")
    assert holds_only_predictions(file, FIELDS) == (not edit)


def test_a_label_that_only_one_side_knows_makes_the_set_wrong():
    truth, said = TRUTH & [True, True, True, False], SAID & [False, True, True, True]
    rows = [{"labels": NAMES[x].tolist()} for x in said]
    result, expected = cj.evaluate(rows, table_of(truth), resamples=0), reference(truth, said)
    assert {name: result[name].value for name in expected} == pytest.approx(expected)


def test_a_set_beside_a_label_and_tied_votes_on_it():
    label = ["ab"[i % 2] for i in range(200)]
    rows = [row | {"label": x} for row, x in zip(output_rows(), label, strict=True)]
    result = cj.evaluate(rows, table_of(TRUTH, label=label), resamples=0)
    assert (result["macro_f1"].value, result["trusted_error"].value) == (1, 0)
    assert result["set_macro_f1"].value == pytest.approx(reference(TRUTH, SAID)["macro_f1"])
    tied = cj.read_votes([{"text": "t", "topics": [["a", "b"], ["a", "c"]]}], multi_label="topics")
    assert cj.evaluate([{"labels": "a; b"}], tied)["exact_match"].value == 0.25
