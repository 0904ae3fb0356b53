"""Through the whole of `fit`: a change reaches what the routing table says, and nothing else."""

import dataclasses

import jax
import numpy as np
import pytest

import credal_jax as cj
from credal_jax.heads.neighbours import NeighbourIndex
from credal_jax.model import fitting
from credal_jax.training import stages
from credal_jax.training.splits import make_splits
from tests.support import SMALL

# Written out here, so that neither the code nor its routing table can change unnoticed.
REACHES = {
    "default": {
        "votes": "mean aleatoric epistemic bounds label_set risk reducible action",
        "entropy": "aleatoric epistemic bounds risk reducible action",
        "calibration_votes": "bounds label_set risk reducible action",
        "test_rows": "",
        "mean": "mean epistemic bounds label_set risk reducible action",
        "aleatoric": "aleatoric epistemic bounds risk reducible action",
        "epistemic": "epistemic bounds action",
    },
    "paper": {
        "votes": "mean epistemic label_set risk action",
        "entropy": "aleatoric action",
        "calibration_votes": "label_set risk action",
        "test_rows": "",
        "mean": "mean epistemic label_set risk action",
        "aleatoric": "aleatoric action",
        "epistemic": "epistemic action",
    },
}


def products(model, table):
    """Each group's parameters and outputs, and each calibrator's outputs."""
    rows = list(model.predict(table.split("test")))
    parts = [[*row.concepts.values()] for row in rows]
    leaves = {g: [x.tobytes() for x in jax.tree.leaves(own)] for g, own in model.params.items()}
    found = {
        "mean": (leaves["mean"], [row.probabilities for row in rows]),
        "aleatoric": (leaves["aleatoric"], [[c.aleatoric for c in row] for row in parts]),
        "epistemic": (leaves["epistemic"], [[c.epistemic for c in row] for row in parts]),
        **{name: [row[name] for row in rows] for name in ("label_set", "risk", "action")},
    }
    if model.config.preset == "default":
        found |= {"bounds": [x.upper for x in rows], "reducible": [x.reducible for x in rows]}
    return found


def shuffled(values, known):
    """Other values in the same places: which slots have votes is known to every stage."""
    values, generator = values.copy(), np.random.default_rng(0)
    for slot in range(values.shape[1]):
        values[known[:, slot], slot] = generator.permutation(values[known[:, slot], slot])
    return values


@pytest.mark.filterwarnings("ignore:The model gives every held-out item the same")
@pytest.mark.parametrize("source", REACHES["default"])
def test_a_change_reaches_what_is_declared_and_nothing_else(model, table, source, monkeypatch):
    data, preset = table, model.config.preset
    targets_of, train, index = fitting.targets_of, stages.TrainingRun.train, NeighbourIndex.fit

    def other_targets(table):
        targets = targets_of(table)
        return targets | {source: shuffled(targets[source], table.annotated)}

    def from_another_start(run, objective, start, data):
        if source in start:
            start[source]["params"] = jax.tree.map(lambda x: 0.9 * x, start[source]["params"])
        return train(run, objective, start, data)

    if source in ("votes", "entropy"):
        monkeypatch.setattr(fitting, "targets_of", other_targets)
    elif source in model.params:
        monkeypatch.setattr(stages.TrainingRun, "train", from_another_start)
        if source == "epistemic":
            monkeypatch.setattr(NeighbourIndex, "fit", lambda own, _, *rest: index(own, 1, *rest))
    else:
        splits = np.array(table.splits)
        rows = splits == "test"
        if source == "calibration_votes":
            plan = make_splits(table.groups[: (~rows).sum()], splits[~rows] == "validation")
            rows = np.isin(np.arange(len(table)), plan.calibration)
        data = dataclasses.replace(
            table, votes=shuffled(table.votes, table.annotated & rows[:, None])
        )
    other = cj.fit(data, preset, **SMALL, **({"projection": "none"} if preset == "paper" else {}))

    before, after = products(model, table), products(other, table)
    expected = set(REACHES[preset][source].split())
    assert expected == {x for x in before if x == source or source in model.routing.depends_on(x)}
    changed = {name for name in before if before[name] != after[name]}
    # An action is discrete, so a small change upstream need not move any.
    assert expected - {"action"} <= changed <= expected


def test_a_correction_leaves_the_other_concepts_ambiguity_alone(model, table):
    before = model.predict(table.features[:8])
    for old, new in zip(before, before.correct(tone="calm"), strict=True):
        assert new.concepts["topic"].aleatoric == pytest.approx(
            old.concepts["topic"].aleatoric, abs=1e-6
        )
        assert new.probabilities != old.probabilities
    assert "corrections" not in model.routing.depends_on("aleatoric")
