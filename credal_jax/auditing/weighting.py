"""Training targets in which careless annotators' votes are discounted."""

import dataclasses
import hashlib

import numpy as np
from jaxtyping import Float

from credal_jax._runtime import hosts
from credal_jax._runtime.progress import say
from credal_jax.auditing.annotator_model import fit_annotators
from credal_jax.auditing.assessment import Assessment, assess
from credal_jax.auditing.findings import limits
from credal_jax.auditing.slot_votes import SlotVotes
from credal_jax.data.table import VoteTable
from credal_jax.encoders.features import Indices
from credal_jax.errors import warn
from credal_jax.routing import RoutingTable, Stage

_NAME = "annotator_weights"


class Weighting:
    """Learns weights from the votes of the rows that it is told to, and from nothing else."""

    def __init__(self, table: VoteTable) -> None:
        self._table = table
        self._slots = [SlotVotes.of(table, index) for index in range(len(table.slots))]
        self._assessed: dict[bytes, list[tuple[SlotVotes, Assessment | None]]] = {}

    def digest(self) -> str:
        """Names who voted for what."""
        parts = (x for v in self._slots for x in (v.items, v.annotators, v.labels))
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()

    def table(self, rows: Indices) -> VoteTable:
        """Returns all rows, with their votes at the weights that `rows` give."""
        weighted = self._table.votes.copy()
        for index, (votes, weights) in enumerate(zip(self._slots, self.weights(rows), strict=True)):
            weighted[:, index, : votes.n_classes] -= votes.by_item(1 - weights)
        return dataclasses.replace(self._table, votes=hosts.from_first(weighted.clip(0)))

    def weights(self, rows: Indices) -> list[Float[np.ndarray, " _annotators"]]:
        return [
            found.weights if found else np.ones(len(votes.names) + 1)
            for votes, found in self._assess(rows)
        ]

    def report(self, rows: Indices) -> None:
        """Says whose votes are discounted, or warns that nobody can be judged."""
        slots = list(zip(self._table.slots, self._assess(rows), strict=True))
        judged = [(slot, found) for slot, (_, found) in slots if found and found.checkable.any()]
        for slot, found in judged:
            lowered, votes = found.weights < 1, found.leanings.observed.sum(-1)
            say(
                f"{slot.name}: discounting {lowered.sum()} of {len(lowered) - 1} annotators, who "
                f"cast {votes[lowered].sum() / votes.sum():.0%} of the training votes."
            )
        if not judged:
            votes, first = slots[0][1]
            reasons = limits(votes, bool(first and first.beats_chance), has_classifier=False)
            warn(" ".join(["--annotator_weights changes nothing.", *reasons[:1]]))

    def _assess(self, rows: Indices) -> list[tuple[SlotVotes, Assessment | None]]:
        if (key := rows.tobytes()) not in self._assessed:
            parts = [votes.take(np.isin(votes.items, rows)) for votes in self._slots]
            self._assessed[key] = [
                (v, assess(v, fit_annotators(v)) if v.names and v.shared.any() else None)
                for v in parts
            ]
        return self._assessed[key]


def with_weights(table: RoutingTable) -> RoutingTable:
    """Declares the weights, and that each stage that reads a training target reads them too."""
    stages = (
        dataclasses.replace(stage, reads=(*stage.reads, _NAME))
        if {"votes", "entropy"}.intersection(stage.reads)
        else stage
        for stage in table.stages
    )
    return RoutingTable((Stage((_NAME,), reads=("annotators", "votes")), *stages))
