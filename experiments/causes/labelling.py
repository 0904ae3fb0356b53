"""Which items teach the model most: rounds of choosing, labelling and fitting."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

import credal_jax as cj
from credal_jax.data.table import leading
from credal_jax.encoders.features import Indices
from experiments.causes.tasks import Intents
from experiments.internals import features_of, quick_scores

START, BATCH = 200, 100
# They set temperatures and thresholds in every fit, and do not count as labels.
_VALIDATION_ROWS = 520


class Pool(NamedTuple):
    """Positions in `table`. The first labels are drawn among the `first` rows."""

    table: cj.VoteTable
    train: Indices
    validation: Indices
    scored: Indices
    first: Bool[np.ndarray, " rows"]


def _banking77(split: str, seed: int, missing: int) -> Pool:
    data = Intents.of(split)
    first = ~data.drawn(missing, seed)
    parts = (data.parts == "train", (data.parts == "validation") & first, data.parts == "scored")
    train, validation, scored = map(np.flatnonzero, parts)
    return Pool(data.table, train, validation, scored, first)


POOLS: dict[str, Callable[[str, int], Pool]] = {
    "banking77": lambda split, seed: _banking77(split, seed, 0),
    "banking77_half": lambda split, seed: _banking77(split, seed, 38),
}


def _smallest_margins(model: cj.Model, items: cj.VoteTable, _: np.random.Generator) -> Indices:
    p = np.sort(quick_scores(model, features_of(model, items))[0].probabilities[:, 0])
    return np.argsort(p[:, -1] - p[:, -2])[:BATCH]


POLICIES: dict[str, Callable[[cj.Model, cj.VoteTable, np.random.Generator], Indices]] = {
    "queue": lambda model, items, _: model.select(items, "data", BATCH).positions,
    "smallest margin": _smallest_margins,
    "random": lambda _, items, generator: generator.permutation(len(items))[:BATCH],
}


def curves(pool: Pool, seed: int, rounds: int, settings: dict[str, Any]) -> dict[str, list[float]]:
    """Returns each policy's accuracy at the start, and after each round."""
    generator, table = np.random.default_rng(seed), pool.table
    validation = generator.permutation(pool.validation)[:_VALIDATION_ROWS]
    # Declared classes stay in the model before they have an example, so its code compiles once.
    slots = [
        dataclasses.replace(slot, mapping=tuple(zip(slot.classes, slot.classes, strict=True)))
        for slot in table.slots
    ]
    table = dataclasses.replace(
        table,
        slots=tuple(slots),
        splits=np.where(np.isin(np.arange(len(table)), validation), "validation", "train").tolist(),
    )
    hidden, scored = dataclasses.replace(table, votes=0 * table.votes), table.take(pool.scored)

    def fitted(rows: Indices) -> tuple[cj.Model, float]:
        model = cj.fit(table.take(np.union1d(rows, validation)), seed=seed, **settings)
        p = quick_scores(model, features_of(model, scored))[0].probabilities[:, 0]
        return model, float(leading(scored.votes[:, 0])[np.arange(len(p)), p.argmax(-1)].mean())

    first = generator.permutation(pool.train[pool.first[pool.train]])[:START]
    start, found = fitted(first), {}
    features_of(start[0], table.take(pool.train))  # Caches them, which `select` does not.
    for name, policy in POLICIES.items():
        labelled, (model, accuracy) = first, start
        found[name] = [accuracy]
        for _ in range(rounds):
            rest = np.setdiff1d(pool.train, labelled)
            labelled = np.r_[labelled, rest[policy(model, hidden.take(rest), generator)]]
            model, accuracy = fitted(labelled)
            found[name].append(accuracy)
    return found


def labels_to_match(curve: list[float], target: float) -> float | None:
    """Returns how many labels first reach `target`, interpolated; None if none do."""
    if max(curve) < target:
        return None
    step = int(np.argmax(np.array(curve) >= target))
    short = (curve[step] - target) / (curve[step] - curve[step - 1]) if step else 0
    return START + BATCH * (step - short)
