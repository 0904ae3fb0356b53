"""The audit beside crowd-kit and cleanlab.

python -m experiments.audit --part=guessers --out=experiments/results/audit_guessers.json
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from sklearn.metrics import average_precision_score, roc_auc_score

import credal_jax as cj
from credal_jax.auditing.findings import SlotAudit
from credal_jax.auditing.slot_votes import SlotVotes
from credal_jax.data.table import leading
from credal_jax.decisions.units import evidence_units
from experiments.audit import planting
from experiments.record import launch, over_seeds, write_result

PART = flags.DEFINE_enum(
    "part", None, ["consensus", "subjective", "guessers", "flips"], "What to run."
)
ENCODER = flags.DEFINE_string("encoder", "sentence-transformers/all-MiniLM-L6-v2", "The encoder.")
SEEDS = flags.DEFINE_integer("seeds", 3, "Each plants the faults anew.", lower_bound=1)
RESTARTS = flags.DEFINE_integer("restarts", 10, "MACE's restarts.", lower_bound=1)
OUT = flags.DEFINE_string("out", None, "The result file.")

_PLANTED_IN = ("politeness", "afrisenti")
_GUESSED, _FLIPPED = 0.3, 0.1


def _audited(table: cj.VoteTable) -> SlotAudit:
    return cj.audit(table)._slots[0]


def _without_text(table: cj.VoteTable) -> cj.VoteTable:
    return dataclasses.replace(table, texts=[""] * len(table), features=None)


def _opinions(table: cj.VoteTable) -> tuple[SlotVotes, dict[str, Any]]:
    from experiments.audit import peers

    ours = {"audit": _audited(table), "audit, no text": _audited(_without_text(table))}
    found = {
        name: peers.Opinion(own.posterior.argmax(-1), own.model.reliability[:-1])
        for name, own in ours.items()
    }
    votes, predicted = ours["audit"].votes, ours["audit"].predicted
    assert predicted is not None
    return votes, found | peers.opinions(votes, predicted, RESTARTS.value)


def _seeds(run: Callable[[np.random.Generator, int], dict[str, float]]) -> dict[str, Any]:
    runs = [run(np.random.default_rng(seed), seed) for seed in range(SEEDS.value)]
    return {name: over_seeds(own[name] for own in runs) for name in runs[0]}


def _in_each_crowd(run: Callable[..., dict[str, float]]) -> dict[str, Any]:
    return {
        name: _seeds(functools.partial(run, planting.crowd(name, ENCODER.value)))
        for name in _PLANTED_IN
    }


def consensus() -> dict[str, Any]:
    """Agreement with BABE's experts, where they are not tied. A tied majority counts a half."""
    table = planting.crowd("babe", ENCODER.value)
    experts = {row["id"]: row["gold"] for row in planting.rows_of("babe")}
    known = np.array([bool(experts[item]) for item in table.ids])
    gold = np.array(table.slots[0].classes) == np.array([experts[i] for i in table.ids])[:, None]
    top, rows = leading(table.votes[:, 0]), np.arange(len(table))
    right = {name: gold[rows, own.consensus] for name, own in _opinions(table)[1].items()}
    right["majority"] = (top & gold).sum(-1) / top.sum(-1)
    return {
        "accuracy": {name: over_seeds(x[known]) for name, x in right.items()},
        "lead": {name: over_seeds((1.0 * right["audit"] - x)[known]) for name, x in right.items()},
    }


def subjective() -> dict[str, Any]:
    """Makes politeness a yes/no question, and has guessers cast a fifth of its five votes."""

    def run(lowest: int, generator: np.random.Generator, _: int) -> dict[str, float]:
        clean = SlotVotes.of(table, 0)
        clean = dataclasses.replace(clean, labels=1 * (clean.labels >= lowest), n_classes=2)
        planted = planting.with_guessers(clean, 0.2, generator)[0]
        # Each item's last vote in a random order is held out, as it was before the planting.
        order = generator.permutation(len(clean.items))
        held_out = order[np.unique(clean.items[order], return_index=True)[1]]
        rest = planted.take(~np.isin(np.arange(len(order)), held_out))
        whole, part = (_audited(planting.with_votes(binary, x)) for x in (planted, rest))
        top, truth = leading(rest.by_item()), clean.labels[held_out]
        return {
            "yes: clean majority": clean.by_item().argmax(-1).mean(),
            "yes: audit": whole.posterior.argmax(-1).mean(),
            "agreement: majority": np.mean(top[np.arange(len(top)), truth] / top.sum(-1)),
            "agreement: audit": np.mean(part.posterior.argmax(-1) == truth),
        }

    table = planting.crowd("politeness", ENCODER.value)
    binary = dataclasses.replace(table, slots=(cj.Slot("label", ("no", "yes")),))
    return {f"from {k + 1}": _seeds(functools.partial(run, k)) for k in (2, 3)}


def guessers() -> dict[str, Any]:
    def run(table: cj.VoteTable, generator: np.random.Generator, _: int) -> dict[str, float]:
        planted, guesses = planting.with_guessers(SlotVotes.of(table, 0), _GUESSED, generator)
        votes, found = _opinions(planting.with_votes(table, planted))
        guesses = guesses[list(map(int, votes.names))]
        return {name: roc_auc_score(guesses, -own.quality) for name, own in found.items()}

    return _in_each_crowd(run)


def flips() -> dict[str, Any]:
    """Each of CEBaB's reviews keeps its majority alone, and some get another class."""
    from experiments.audit import peers

    table = cj.load_benchmark("cebab")
    table = planting.as_vectors(table.take(leading(table.votes[:, 0]).sum(-1) == 1), ENCODER.value)
    table = dataclasses.replace(table, slots=table.slots[:1], exact=table.exact[:, :1])
    truth, vectors = table.votes[:, 0].argmax(-1), np.asarray(table.features)

    def run(generator: np.random.Generator, _: int) -> dict[str, float]:
        flipped = generator.random(len(table)) < _FLIPPED
        labels = (truth + flipped * generator.integers(1, 3, len(table))) % 3
        ours = _audited(dataclasses.replace(table, votes=np.eye(3, dtype=np.float32)[labels, None]))
        assert ours.predicted is not None
        doubts = peers.label_doubts(labels, ours.predicted, vectors, evidence_units(table))
        return {
            name: average_precision_score(flipped, doubt)
            for name, doubt in ({"audit": ours.p_wrong} | doubts).items()
        } | {"mean p_wrong": ours.p_wrong.mean()}

    return {"cebab": _seeds(run)}


def main() -> None:
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (consensus, subjective, guessers, flips)}
    if PART.value is None:
        raise cj.CredalError(f"Choose --part from {', '.join(parts)}.")
    results = parts[PART.value]()
    for title, figures in results.items():
        for name, figure in figures.items():
            print(f"{title:12}{name:32}{figure}")
    if OUT.value:
        write_result(Path(OUT.value), results)


if __name__ == "__main__":
    launch(main)
