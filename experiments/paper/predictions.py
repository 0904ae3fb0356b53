"""A method's answers as output rows: what a run leaves, and what an outside model brings."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from credal_jax.baselines import Estimate
from credal_jax.data.table import LABEL, Slot, VoteTable
from experiments.internals import aligned


def _columns(slots: Sequence[Slot]) -> Iterator[tuple[str, str, tuple[Any, ...]]]:
    """Each column's dotted name, with its field of an `Estimate` and its place there."""
    for s, slot in enumerate(slots):
        prefix = "" if slot.name == LABEL else f"concepts.{slot.name}."
        for k, name in enumerate(slot.classes):
            yield f"{prefix}probabilities.{name}", "probabilities", (..., s, k)
        yield from ((prefix + field, field, (..., s)) for field in ("epistemic", "aleatoric"))


def write_estimate(estimate: Estimate, table: VoteTable, path: Path) -> None:
    columns = {name: getattr(estimate, field)[at] for name, field, at in _columns(table.slots)}
    for field in ("epistemic", "aleatoric"):
        columns.setdefault(field, getattr(estimate, field).mean(-1))
    if estimate.risk is not None:
        columns["risk"] = estimate.risk
    numbers = {
        name: pa.array(x.astype(np.float32), from_pandas=True) for name, x in columns.items()
    }
    pq.write_table(pa.table({"id": list(table.ids), **numbers}), path)


def read_estimate(path: Path, table: VoteTable) -> Estimate:
    """Reads what `write_estimate` wrote, far faster than row by row."""
    stored, shape = pq.read_table(path), table.votes.shape
    risk = stored["risk"].to_numpy() if "risk" in stored.column_names else None
    estimate = Estimate(np.zeros(shape), np.zeros(shape[:2]), np.zeros(shape[:2]), risk)
    for name, field, at in _columns(table.slots):
        getattr(estimate, field)[at] = stored[name].to_numpy()
    return estimate


def estimate_of_rows(predictions: Any, table: VoteTable) -> Estimate:
    """From any model's output rows, or a file of them. What they do not state is NaN."""
    details = aligned(predictions, table)
    slots = [details.concepts.get(slot.name, details.label) for slot in table.slots]
    p = np.zeros(table.votes.shape)
    for s, (slot, found) in enumerate(zip(table.slots, slots, strict=True)):
        stated = np.where(np.isnan(found.probabilities), found.label, found.probabilities)
        p[:, s, : len(slot.classes)] = stated[:, : len(slot.classes)]
    epistemic, aleatoric = np.array([(s.epistemic, s.aleatoric) for s in slots]).transpose(1, 2, 0)
    risk = details.label.risk
    return Estimate(p, epistemic, aleatoric, None if np.isnan(risk).all() else np.nan_to_num(risk))
