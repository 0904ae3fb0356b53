"""Crowd data as vectors, and synthetic faults to plant in it."""

import csv
import dataclasses

import numpy as np
from jaxtyping import Bool

import credal_jax as cj
from credal_jax.auditing.slot_votes import SlotVotes
from credal_jax.data.benchmarks import lines_of, local_file

_FILES = {"babe": "crowd.csv", "politeness": "wikipedia.csv", "afrisenti": "pt_mz.csv"}
_MOST_VOTES, _PART = 2000, 100


def rows_of(name: str) -> list[dict[str, str]]:
    if (file := local_file(name, _FILES[name])) is None:
        raise cj.CredalError(f"There is no {name}/{_FILES[name]} under CREDAL_JAX_DATA.")
    return list(csv.DictReader(lines_of(file)))


def crowd(name: str, encoder: str) -> cj.VoteTable:
    rows = [
        {key: row[key] for key in ("id", "text", "annotator")}
        | {"label": row["label"].replace("inderminate", "indeterminate")}
        for row in rows_of(name)
    ]
    return as_vectors(cj.read_votes(rows), encoder)


def as_vectors(table: cj.VoteTable, encoder: str) -> cj.VoteTable:
    features = cj.embed(table.contents, encoder, states="pooled")
    return dataclasses.replace(table, texts=None, features=features)


def with_votes(table: cj.VoteTable, votes: SlotVotes) -> cj.VoteTable:
    classes, cast = table.slots[0].classes, [dict[str, str]() for _ in table.ids]
    for item, who, label in zip(votes.items, votes.annotators, votes.labels, strict=True):
        cast[item][votes.names[who]] = classes[label]
    counts = votes.by_item()[:, None].astype(np.float32)
    return dataclasses.replace(table, votes=counts, annotators=[{"label": x} for x in cast])


def with_guessers(
    votes: SlotVotes, share: float, generator: np.random.Generator
) -> tuple[SlotVotes, Bool[np.ndarray, " annotators"]]:
    """Makes guessers of annotators who cast `share` of the votes, and marks them.

    Half guess uniformly, and half at the classes' rates. An annotator with thousands of votes is
    first divided into several, so that there are enough to rank.
    """
    sizes = np.bincount(votes.annotators)[votes.annotators]
    parts = np.where(sizes > _MOST_VOTES, generator.integers(-(-sizes // _PART)), 0)
    who = np.unique(votes.annotators * (parts.max() + 1) + parts, return_inverse=True)[1]
    order = generator.permutation(who.max() + 1)
    guesses = np.zeros(len(order), bool)
    guesses[order[np.bincount(who)[order].cumsum() <= share * len(who)]] = True
    uniform = generator.integers(votes.n_classes, size=len(who))
    guessed = np.where(who % 2, uniform, generator.permutation(votes.labels))
    labels, names = np.where(guesses[who], guessed, votes.labels), map(str, range(len(order)))
    return dataclasses.replace(votes, annotators=who, labels=labels, names=tuple(names)), guesses
