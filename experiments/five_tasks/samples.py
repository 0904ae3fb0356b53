"""The rows of the five tasks. No test row is read."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import credal_jax as cj
from credal_jax.data.benchmarks import json_lines, local_file
from credal_jax.data.table import LABEL, group_draws

MOST_TRAINING_ROWS, SCORED_ROWS = 2000, 1000


class Sample(NamedTuple):
    train: cj.VoteTable
    scored: cj.VoteTable


def _label_only(table: cj.VoteTable, classes: list[str], votes: np.ndarray) -> cj.VoteTable:
    """Replaces the table's slots by one label, and drops the rows that have no vote for it."""
    table = dataclasses.replace(
        table,
        slots=(cj.Slot(LABEL, tuple(classes)),),
        votes=votes[:, None].astype(np.float32),
        exact=np.zeros((len(table), 1), bool),
        annotators=[{}] * len(table),
    )
    return table.take(np.flatnonzero(votes.any(-1)))


def _label_of(name: str) -> cj.VoteTable:
    table = cj.load_benchmark(name)
    classes = list(table.slots[0].classes)
    return _label_only(table, classes, table.votes[:, 0, : len(classes)])


def _goemotions() -> cj.VoteTable:
    """Keeps the comments that have exactly one emotion, other than neutral."""
    table = cj.load_benchmark("goemotions")
    chosen = table.votes[..., 1] > table.votes[..., 0]
    names = [slot.name for slot in table.slots]
    return _label_only(table, names[:-1], (chosen & (chosen.sum(-1) == 1)[:, None])[:, :-1])


def _politeness() -> cj.VoteTable:
    table = cj.load_benchmark("politeness")
    merged = np.add.reduceat(table.votes[:, 0], [0, 2, 3], axis=-1)
    return _label_only(table, ["impolite", "neutral", "polite"], merged)


TASKS: dict[str, Callable[[], cj.VoteTable]] = {
    "banking77": lambda: _label_of("banking77"),
    "cebab": lambda: _label_of("cebab:train=exclusive"),
    "goemotions": _goemotions,
    "politeness": _politeness,
    "hatexplain": lambda: _label_of("hatexplain"),
}


@functools.cache
def _pool(task: str) -> Sample:
    """Scores the validation rows, and training rows where those are too few."""
    table = TASKS[task]()
    table = table.take(np.argsort(group_draws(table.ids, "five tasks"), kind="stable"))
    splits, groups = np.array(table.splits), np.array(table.groups)
    scored = np.r_[np.flatnonzero(splits == "validation"), np.flatnonzero(splits == "train")]
    scored = scored[:SCORED_ROWS]
    train = np.flatnonzero((splits == "train") & ~np.isin(groups, groups[scored]))
    return Sample(table.take(train[:MOST_TRAINING_ROWS]), table.take(scored))


def _dices(seed: int) -> Sample:
    """A check of `reducible`: five of an item's 70 votes train, and all the scored items' count."""
    if (file := local_file("dices", "dices_990.jsonl")) is None:
        raise cj.CredalError("There is no dices/dices_990.jsonl under CREDAL_JAX_DATA.")
    table, generator = cj.read_votes(json_lines(file)), np.random.default_rng(seed)
    trains = group_draws(table.ids, "five tasks") < 0.6
    five = [generator.multivariate_hypergeometric(x, 5) for x in table.votes[:, 0].astype(int)]
    few = dataclasses.replace(table, votes=np.array(five, np.float32)[:, None])
    return Sample(few.take(trains), table.take(~trains))


def sample(task: str, rows: int, seed: int) -> Sample:
    """Draws up to `rows` training rows. All seeds and sizes score the same rows."""
    train, scored = _dices(seed) if task == "dices" else _pool(task)
    chosen = np.random.default_rng(seed).permutation(len(train))[:rows]
    return Sample(train.take(np.sort(chosen)), scored)
