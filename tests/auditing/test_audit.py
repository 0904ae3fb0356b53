"""`audit`, the relabel queue and weighted fits, as a user meets them."""

import csv
import dataclasses
import html
import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats

import credal_jax as cj
from credal_jax.auditing.weighting import Weighting
from credal_jax.cli.main import main
from credal_jax.data.given import as_table
from credal_jax.model import fitting
from credal_jax.training.splits import make_splits
from tests.auditing.crowds import careless_crowd, threshold_crowd
from tests.support import SMALL, counts, synthetic_rows

HOSTILE = "=1+1<script>$x$"


def read(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def test_the_command_on_a_file_with_no_text(tmp_path, capsys):
    votes = threshold_crowd(0, np.r_[0, [1.645] * 10, [0.842] * 10], np.r_[99, [0.5] * 20])
    rows = [
        {"task": item, "worker": f"w{who}" if who else HOSTILE, "label": ("fine", "toxic")[label]}
        for item, who, label in zip(votes.items, votes.annotators, votes.labels, strict=True)
    ]
    rows += [{"task": item, "worker": "new", "label": "fine"} for item in range(5)]
    out = tmp_path / "audit"
    command = ["audit", write(tmp_path / "votes.csv", rows), f"--out={out}", "--encoder=/absent"]
    assert main(command) == 0
    assert (
        "label, 22 annotators. Reliable: 20; too few to say: 1; guesses: 1."
        in capsys.readouterr().out
    )
    annotators, items = read(out / "annotators.csv"), read(out / "items.csv")
    assert (annotators[0]["annotator"], annotators[0]["verdict"]) == (f"'{HOSTILE}", "guesses")
    assert (annotators[-1]["votes"], annotators[-1]["verdict"]) == ("5", "too few to say")
    by_name = {row["annotator"]: row for row in annotators}
    assert float(by_name["w1"]["leaning.toxic"]) < 0 < float(by_name["w20"]["leaning.toxic"])
    assert "says 'toxic' less often" in by_name["w1"]["detail"]
    assert [row["id"] for row in items] == list(map(str, range(1500)))
    assert {"clear", "ambiguous"} <= {row["verdict"] for row in items}
    page = (out / "audit.html").read_text("utf-8")
    assert html.escape(HOSTILE) in page
    assert "<script" not in page
    assert page.count("<img") == 3
    assert main(command) == 2
    assert "--overwrite" in capsys.readouterr().err


def single_labels(name_of=lambda item: None):
    """Two clusters, with every tenth label flipped."""
    truth = np.arange(250) % 2
    x = np.random.default_rng(0).normal(size=(250, 8)) + 2.5 * truth[:, None]
    flipped = np.arange(250) % 20 < 2
    return [
        {"features": x[i].tolist(), "label": "ab"[label], "annotator": name_of(i)}
        for i, label in enumerate(truth ^ flipped)
    ], flipped


@pytest.mark.parametrize(
    ("name_of", "words"),
    [
        (lambda item: None, "No vote names its annotator"),
        (lambda item: "ann", "There is one annotator"),
        (lambda item: f"a{item % 3}", "No two annotators share an item"),
    ],
)
def test_single_labels_are_checked_by_the_classifier_and_the_limits_are_stated(name_of, words):
    rows, flipped = single_labels(name_of)
    found = cj.audit(rows)
    assert words in found.notes[0]
    assert [row["verdict"] == "likely mislabelled" for row in found.items] == flipped.tolist()
    blind = cj.audit(
        [{"id": i} | row | {"features": None} for i, row in enumerate(rows)], text="none"
    )
    assert {row["p_wrong"] for row in blind.items} == {None}
    assert {row["reliability"] for row in blind.annotators} <= {None}
    assert "No label can be checked" in blind.notes[1]


@pytest.mark.parametrize("form", ["probabilities", "overconfident logits"])
def test_given_predictions_check_the_labels(form):
    truth, flipped = np.arange(200) % 3, np.arange(200) % 17 == 0
    logits = 4 * np.eye(3)[truth] + np.random.default_rng(0).uniform(-1, 1, (200, 3))
    given = special.softmax(logits, -1) if form == "probabilities" else 10 * logits
    rows = [
        {"id": i, "label": "xyz"[label], "predicted": dict(zip("xyz", own, strict=True))}
        for i, (label, own) in enumerate(zip((truth + flipped) % 3, given.tolist(), strict=True))
    ]
    found = cj.audit(rows)
    assert [row["verdict"] == "likely mislabelled" for row in found.items] == flipped.tolist()
    assert "<code>predicted</code>" in found._page()


def test_a_majority_that_guessers_decided_is_mislabelled_although_the_others_are_split():
    votes, truth = careless_crowd(0, np.repeat([0.8, 0], (12, 8)), each=9)
    rows = [
        {"task": item, "worker": f"W{who}", "label": int(label)}
        for item, who, label in zip(votes.items, votes.annotators, votes.labels, strict=True)
    ]
    found = cj.audit(rows)
    assert {row["annotator"] for row in found.annotators} == {f"W{who}" for who in range(20)}
    careful = votes.by_item(np.repeat([1.0, 0], (12, 9)))
    split = np.flatnonzero((careful.max(-1) == 3) & (careful.min(-1) == 2))
    listed = [i for i in split if found.items[i]["verdict"] == "likely mislabelled"]
    assert len(listed) >= 5
    assert np.mean([int(found.items[i]["majority"]) != truth[i] for i in listed]) > 0.7


def test_texts_are_encoded_and_the_page_is_framed_for_a_notebook(tiny_encoder):
    rows = [{"text": f"<b>item</b> {i}", "label": ["a", "b", "ab"[i % 2]]} for i in range(60)]
    found = cj.audit(rows, encoder=tiny_encoder)
    assert {row["predicted"] for row in found.items} <= {"a", "b"}
    assert found._repr_html_().startswith("<iframe sandbox")
    assert "<b>" not in html.unescape(found._repr_html_())


def test_mistakes_name_their_remedy():
    with pytest.raises(cj.CredalError, match="--id"):
        cj.audit([{"which": 1, "annotator": "ann", "label": "a"}])
    with pytest.raises(cj.CredalError, match="two classes or more"):
        cj.audit([{"id": 1, "annotator": "ann", "label": "a"}])


@pytest.fixture(scope="module")
def crowd():
    """The usual rows, with named voters. `g0` and `g1` guess the label, and no concept."""
    generator, rows = np.random.default_rng(0), synthetic_rows()
    for row in rows:
        names = ["g0", "g1", *(f"a{n}" for n in generator.permutation(6)[:3])]
        row["label"][:2] = generator.choice(["z", "a", "m"], 2).tolist()
        row["label"] = dict(zip(names, row["label"], strict=True))
        row["concepts"]["tone"] = dict(zip(names, row["concepts"]["tone"], strict=True))
    return cj.read_votes(rows, classes={"label": ["z", "a", "m"]})


def test_each_concept_is_audited_apart(crowd):
    found = cj.audit(crowd.split("test"))
    for row in found.annotators:
        assert row["verdict"] == ("guesses" if row["annotator"][0] == "g" else "reliable")
        assert row["concepts"]["tone"]["verdict"] == "reliable"
    assert found.items[0]["concepts"]["topic"]["consensus"] is None
    assert found.notes[0].startswith("'topic': No vote names")


def with_other_votes(table, rows):
    """On `rows`, the guessers are careful and the others guess."""
    swap = {"g0": "a0", "g1": "a1", "a0": "g0", "a1": "g1"}
    turn = dict(zip("zam", "amz", strict=True))
    votes, cast = table.votes.copy(), list(table.annotators)
    votes[rows, 0] = np.roll(votes[rows, 0], 1, -1)
    for row in rows:
        label = {swap.get(who, who): turn[vote] for who, vote in cast[row]["label"].items()}
        cast[row] = {**cast[row], "label": label}
    return dataclasses.replace(table, votes=votes, annotators=cast)


def test_weights_are_declared_and_reach_no_calibrator_and_come_from_no_held_out_row(
    crowd, default_model
):
    model = cj.fit(crowd, annotator_weights=True, **SMALL)
    assert {"annotators", "annotator_weights"} <= model.routing.depends_on("aleatoric")
    assert "annotators" not in default_model.routing.depends_on("aleatoric")
    assert "annotator_weights" not in model.routing.stage_of("bounds").reads

    test = crowd.split("test")
    careful = Weighting(crowd).table(np.arange(600)).split("test")
    cast = [[v for who, v in row["label"].items() if who[0] == "a"] for row in test.annotators]
    assert counts(careful) == [{v: row.count(v) for v in set(row)} for row in cast]
    cleaner, noisier = (stats.entropy(x.votes[:, 0], axis=-1).mean() for x in (careful, test))
    assert abs(model.predict(test).aleatoric.mean() - cleaner) < (noisier - cleaner) / 4

    splits = make_splits(crowd.groups[:1100], np.array(crowd.splits[:1100]) == "validation")
    outcomes = model._contents.calibration.outcomes
    votes = crowd.votes[splits.calibration, 0]
    assert np.array_equal(outcomes.plurality[:, 0] > 0, votes == votes.max(-1, keepdims=True))

    changed = with_other_votes(crowd, np.r_[splits.calibration, 1100:1400])
    other = cj.fit(changed, annotator_weights=True, **SMALL)
    assert jax.tree.all(jax.tree.map(np.array_equal, model.params, other.params))
    assert other.id != model.id


def test_each_fold_learns_its_weights_from_its_own_training_rows(crowd, monkeypatch):
    """Training is left out: what matters is what each fold would be handed."""

    class Handed(Exception):  # noqa: N818
        pass

    def stop(*arguments):
        raise Handed(arguments[-1](np.arange(250)))

    monkeypatch.setattr(fitting, "cross_fit", stop)
    handed = []
    for table in (crowd, with_other_votes(crowd, np.arange(250, 600))):
        with pytest.raises(Handed) as caught:
            cj.fit(table.split("train"), annotator_weights=True)
        handed.append({name: x[:250] for name, x in caught.value.args[0].items()})
    assert jax.tree.all(jax.tree.map(np.array_equal, *handed))
    assert (handed[0]["votes"][:, 0].sum(-1) == 3).all()


def test_weights_with_no_annotators_change_nothing(table):
    weighting = Weighting(table)
    with pytest.warns(cj.CredalWarning, match="changes nothing. No vote names its annotator"):
        weighting.report(np.arange(600))
    assert np.array_equal(weighting.table(np.arange(600)).votes, table.votes)


def test_the_relabel_queue_finds_flips_and_its_answers_replace_them(default_model, tmp_path):
    rows = synthetic_rows(train=600, validation=500, test=0)
    truth = ["zam"[np.argmax(row["features"][:3])] for row in rows]
    flipped = {row["id"] for row in rows[::10]}
    for row, label in zip(rows, truth, strict=True):
        row["label"] = "zam"["zam".index(label) - 1] if row["id"] in flipped else label
    with pytest.warns(cj.CredalWarning, match="held-out rows are likely mislabelled too"):
        queue = default_model.select(rows, "relabel", 30)
    assert sum(row["id"] in flipped for row in queue) >= 28
    assert queue.positions.max() < 600
    assert all(a["p_wrong"] >= b["p_wrong"] for a, b in itertools.pairwise(queue))
    first, place = queue[0], queue.positions[0]
    assert (first["votes_so_far"], first["predicted"]) == (
        f"{rows[place]['label']} (1)",
        truth[place],
    )
    assert len(set(first["similar"]) - {first["id"]}) == len(first["similar_votes"]) == 3

    queue.save(tmp_path / "queue.csv")
    filled = read(tmp_path / "queue.csv")
    filled[0]["label"] = truth[place]
    again = as_table([cj.read_votes(rows), write(tmp_path / "queue.csv", filled)])
    assert len(again) == len(rows)
    expected = [{truth[place] if i == place else row["label"]: 1} for i, row in enumerate(rows)]
    assert counts(again) == expected
    with pytest.raises(cj.CredalError, match="these have none"):
        default_model.select(np.zeros((3, 8)), "relabel", 1)
