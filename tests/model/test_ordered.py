"""One model with an ordered label, an ordered concept, and a wider concept with no order."""

import json
import warnings

import jax
import numpy as np
import pytest
from scipy import special

import credal_jax as cj
from credal_jax.cli.main import main
from credal_jax.data.prediction_files import read_rows
from credal_jax.data.scales import spread
from credal_jax.data.table import leading
from credal_jax.presets.objectives import aleatoric_target, ordinal_loss
from credal_jax.presets.rescaling import stack_weights
from credal_jax.task import Task
from tests.support import SMALL, write_lines

STARS, HEAT = np.array([-2, 1, 2, 2.5, 10]), ["mild", "hot", "fiery", "lethal"]


def ratings():
    """Where the second feature is high, votes split between the ends. Elsewhere they are near."""
    generator, rows = np.random.default_rng(0), []
    for i, x in enumerate(generator.normal(size=(1400, 8))):
        near = special.softmax(-((np.arange(5) - 1.5 - 0.7 * x[0]) ** 2))
        label = generator.choice(STARS, 5, p=[0.5, 0, 0, 0, 0.5] if x[1] > 0.8 else near).tolist()
        heat = generator.choice(HEAT[:3], 5, p=special.softmax(2 * x[2] * np.arange(3))).tolist()
        rows.append(
            {
                "id": f"r{i}",
                "split": "train" if i < 600 else "validation" if i < 1100 else "test",
                "features": x.tolist(),
                "label": [*label, "n/a"] if i % 50 == 0 else label,
                "concepts": {"heat": heat, "day": "abcdef"[i % 6]},
            }
        )
    return rows


@pytest.fixture(scope="module")
def data():
    with pytest.warns(cj.CredalWarning, match="'n/a' stayed a class"):
        return cj.read_votes(ratings(), classes={"heat": HEAT})


@pytest.fixture(scope="module")
def ordered(data):
    with pytest.warns(cj.CredalWarning, match="'n/a' is not on the scale"):
        return cj.fit(data, ordered=["label", "heat"], tolerance=1, **SMALL)


@pytest.fixture(scope="module")
def rows(ordered, data):
    return ordered.predict(data.split("test"))


def test_the_loss_is_least_at_the_shares_and_prefers_a_near_miss():
    task = Task(classes=(4, 3), has_label=True, scales=((0, 1, 2, 6), ()))
    votes = np.float32([[[1, 3, 2, 2], [1, 1, 2, 0]], [[4, 0, 0, 0], [4, 0, 0, 0]]])

    def loss(logits):
        return ordinal_loss(task, np.zeros((2, 2), np.float32), logits, votes, False)

    gradient = jax.jit(jax.grad(lambda logits: loss(logits).sum()))(np.log(votes + 1e-9))
    assert np.abs(gradient).max() < 1e-5
    near, far = (jax.jit(loss)(np.tile(3 * np.eye(4, dtype="f4")[k], (2, 2, 1))) for k in (1, 3))
    assert near[1, 0] < far[1, 0] / 2
    assert not near[:, 1].any()
    given = {"votes": votes, "entropy": np.float32([[9, 9], [-1, -1]])}
    target = jax.jit(aleatoric_target, static_argnums=0)(task, given)
    assert target == pytest.approx(np.array([[spread(votes[0, 0], task.scales[0]), 9], [-1, -1]]))


def test_only_several_votes_narrow_the_temperature():
    generator = np.random.default_rng(0)
    guess = generator.normal(2, 1, (2000, 1, 1))
    truth = special.softmax(-((np.arange(5) - generator.normal(guess, 0.5)) ** 2), -1)
    logits, task = (
        -((np.arange(5) - guess) ** 2),
        Task(classes=(5,), has_label=True, scales=((*range(5),),)),
    )
    for count in (1, 5):
        given = logits, None, generator.multinomial(count, truth).astype(float), task.class_mask
        ratio = (stack_weights(*given, task.cut_weights)[0] / stack_weights(*given)[0]).item()
        assert ratio == 1 if count == 1 else 0.7 < ratio < 0.98


def test_ratings_are_expected_values_or_positions(ordered, rows):
    assert ordered.slots[0].classes == ("-2", "1", "2", "2.5", "10")
    assert [row.rating for row in rows] == pytest.approx(rows.probabilities @ STARS, abs=1e-4)
    heat, day = rows[0].concepts.values()
    assert heat.rating == pytest.approx(np.dot(list(heat.probabilities.values()), range(4)))
    assert heat.probabilities["lethal"] < 0.02
    assert day.rating is None
    assert "rating" not in rows[0].to_dict()["concepts"]["day"]


def test_far_votes_count_for_more_than_near_ones(rows):
    second = rows.items.features[:, 1]
    assert rows.aleatoric[second > 1.2].mean() > 0.45
    assert rows.aleatoric[second < 0].mean() < 0.3
    assert rows.aleatoric.max() <= np.log(2) + 1e-6


@pytest.mark.parametrize("per_class", [False, True])
def test_label_sets_are_ranges_with_the_coverage(ordered, rows, per_class):
    found = ordered.calibrate(per_class=True).predict(rows.items) if per_class else rows
    classes = " ".join(ordered.slots[0].classes)
    assert all(" ".join(row.label_set) in classes for row in found)
    assert np.mean(["10" in row.label_set for row in found]) < 0.7
    sets = [np.isin(rows.items.slots[0].classes, row.label_set) for row in found]
    assert 0.84 < (sets & leading(rows.items.votes[:, 0])).any(-1).mean() < 0.99


@pytest.mark.filterwarnings("ignore:At most 10% errors.*cannot be met")
def test_calibrate_changes_the_tolerance_of_risk_and_needs(ordered, data):
    errors, trusted = [], []
    for tolerance in (0, 3):
        model = ordered.calibrate(tolerance=tolerance, max_error=0.1)
        result = model.evaluate(data, resamples=0)
        errors.append(1 - result["accuracy"].value)
        trusted.append(result["trusted_share"].value)
        assert result._details.label.risk.mean() == pytest.approx(errors[-1], abs=0.06)
    assert errors[0] > errors[1] + 0.1
    assert trusted[1] > trusted[0] + 0.3
    assert result["trusted_error"].value < 0.1
    for tolerance, message in ((0.1, "less than any step"), (12, "spans the whole scale")):
        with (
            warnings.catch_warnings(action="error"),
            pytest.raises(cj.CredalWarning, match=message),
        ):
            ordered.calibrate(tolerance=tolerance)


def test_a_saved_model_and_its_files_evaluate_alike(ordered, rows, tmp_path, capsys):
    ordered.save(model := tmp_path / "model")
    assert list(cj.load(model).predict(rows.items)) == list(rows)
    votes, out = write_lines(tmp_path / "votes.jsonl", ratings()[1100:]), tmp_path / "out.json"

    def figures(source, *flags):
        arguments = [source, votes, "--resamples=0", f"--json={out}", *flags]
        assert main(["evaluate", *map(str, arguments)]) == 0
        result = json.loads(out.read_text())
        names = "mean_absolute_error", "wasserstein_distance", "rho_aleatoric_entropy", "accuracy"
        return [
            x[n]["value"] for x in (result["figures"], result["concepts"]["heat"]) for n in names
        ]

    expected = figures(model, f"--report={tmp_path}/page.html")
    assert "Wasserstein distance from the votes" in capsys.readouterr().out
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<h2>Ratings</h2>" in page
    assert "within 1 of the leading vote" in page
    for name in ("rows.csv", "rows.parquet"):
        rows.save(tmp_path / name)
        assert float(next(read_rows(tmp_path / name))["rating"]) == rows[0].rating
    assert figures(tmp_path / "rows.csv", "--tolerance=1") == pytest.approx(expected)
