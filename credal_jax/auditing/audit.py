"""Runs the audit of every slot, and prints or saves what it found."""

import collections
import functools
import html
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from credal_jax._runtime.atomic import check_output
from credal_jax._runtime.caches import keep_compiled_code
from credal_jax.auditing import audit_plots, findings, rows
from credal_jax.auditing.classifier import FEWEST_GROUPS, Probabilities, tempered
from credal_jax.auditing.machine import MachineAudit, audit_machine
from credal_jax.config import DEFAULT_ENCODER
from credal_jax.data.given import as_table
from credal_jax.data.machine_labels import machine_votes, with_machine_labels
from credal_jax.data.names import listed
from credal_jax.data.options import Classes, ReadOptions
from credal_jax.data.predicted import as_logits, read_predicted
from credal_jax.data.prediction_files import write_files
from credal_jax.data.table import LABEL, VoteTable
from credal_jax.decisions.units import evidence_units
from credal_jax.encoders.encoder import embed
from credal_jax.errors import CredalError, printable
from credal_jax.report.builder import render

FILES = ("annotators.csv", "items.csv", "audit.html")


class Audit:
    """What `audit` found. Printing it gives a summary, and a notebook shows its page.

    A row's top-level fields are about the label, and `concepts` has the same for each concept.
    """

    def __init__(
        self, table: VoteTable, slots: Sequence[findings.SlotAudit], notes: Sequence[str]
    ) -> None:
        self._table, self._slots, self._notes = table, slots, tuple(notes)

    @functools.cached_property
    def annotators(self) -> list[dict[str, Any]]:
        """A row for each annotator, the least reliable first, as in `annotators.csv`."""
        return rows.annotator_rows(self._slots)

    @functools.cached_property
    def items(self) -> list[dict[str, Any]]:
        """A row for each item, in the data's order, as in `items.csv`."""
        return rows.item_rows(self._table, self._slots)

    @functools.cached_property
    def machine(self) -> dict[str, MachineAudit]:
        """With `machine_label`, how the machine compares with the annotators on each slot."""
        table = self._table
        if not table._machine:
            return {}
        votes, machine = table.votes * ~table.exact[..., None], machine_votes(table)
        units = evidence_units(table)
        found = (
            audit_machine(x, votes[:, i], machine[:, i], units) for i, x in enumerate(table.slots)
        )
        return {one.slot: one for one in found if one}

    @property
    def notes(self) -> tuple[str, ...]:
        """What could not be learned from this data, and why."""
        return self._notes

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes `annotators.csv`, `items.csv` and `audit.html`, which hold texts, to a folder."""
        check_target(folder := Path(path).expanduser(), overwrite)
        tables = {"annotators.csv": self.annotators, "items.csv": self.items}
        headers = {"annotators.csv": ("annotator", "votes", "reliability")}
        write_files(folder, {"audit.html": self._page()}, tables, headers)

    def __repr__(self) -> str:
        return printable("\n".join([*self._summary(), *(f"note: {note}" for note in self.notes)]))

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles out of the notebook."""
        frame = '<iframe sandbox title="Audit" style="width: 100%; height: 48rem; border: 0"'
        return f'{frame} srcdoc="{html.escape(self._page())}"></iframe>'

    def _summary(self) -> list[str]:
        """Counts each slot's verdicts on its items and on its annotators."""
        lines = []
        for one in self._slots:
            items, annotators = one.verdicts[one.counts.any(-1)], one.assessment.verdicts[:-1]
            for what, verdicts in {"items": items, "annotators": annotators}.items():
                if counts := collections.Counter(verdicts.tolist()).most_common():
                    parts = "; ".join(f"{verdict}: {count:,}" for verdict, count in counts)
                    lines.append(
                        f"{one.slot.name}, {len(verdicts):,} {what}. {parts.capitalize()}."
                    )
        return lines + list(map(str, self.machine.values()))

    def _page(self) -> str:
        return render(
            "audit.html",
            title="Audit of the votes",
            audit=self,
            summary=self._summary(),
            panels=audit_plots.panels(self._slots),
        )


def check_target(folder: Path, overwrite: bool) -> None:
    """Refuses to replace an earlier audit's files, which may have been annotated since."""
    for name in FILES:
        check_output(folder / name, overwrite)


def audit(
    data: object,
    *,
    encoder: str | os.PathLike[str] = DEFAULT_ENCODER,
    classes: Classes | Mapping[str, Classes] | None = None,
    **columns: Any,
) -> Audit:
    """Judges each annotator and each item's votes, with a model of the annotators.

    Each item's prior is your own model's prediction, if the rows have `predicted`, or else the
    out-of-fold prediction of a linear classifier. All splits are read.

    Args:
      data: A vote table, a benchmark's name, or anything that `read_votes` takes. It needs no
        texts, and `text="none"` ignores those that it has.
      encoder: The hub id or folder of the frozen encoder. It is used only for texts.
      classes: As for `read_votes`.
      **columns: Options of `read_votes`. With `machine_label`, the machine is judged too.

    Returns:
      An `Audit`. For example, `audit("votes.csv").annotators[0]` is the least reliable annotator.
    """
    options = ReadOptions.of(**columns)
    table = with_machine_labels(as_table(data, options, classes=classes, needs_text=False), options)
    slots = [index for index in range(len(table.slots)) if findings.can_be_audited(table, index)]
    if not slots:
        raise CredalError(
            "An audit needs votes for two classes or more. Name their column with --label or "
            "--concepts. Probabilities are votes only with --vote_count."
        )
    keep_compiled_code()
    predictions, notes = _priors(table, slots, encoder)
    if left_out := [slot.name for index, slot in enumerate(table.slots) if index not in slots]:
        notes.append(f"Not audited, since they lack votes for two classes: {listed(left_out)}.")
    audits = [findings.audit_slot(table, index, predictions.get(index)) for index in slots]
    for note in dict.fromkeys(note for slot in audits for note in slot.notes):
        about = [slot.slot.name for slot in audits if note in slot.notes]
        notes.append(note if len(about) == len(audits) else f"{listed(about)}: {note}")
    return Audit(table, audits, notes)


def _priors(
    table: VoteTable, slots: Sequence[int], encoder: str | os.PathLike[str]
) -> tuple[dict[int, Probabilities | None], list[str]]:
    """Predicts each slot's votes without them, and returns notes on how that was done."""
    found: dict[int, Probabilities | None] = {}
    notes, filled = [], findings.has_content(table).sum()
    is_predicted = any(cell is not None for cell in table._predicted or ())
    if is_predicted and table.slots[slots[0]].name == LABEL:
        given = read_predicted(table, table.slots[0])
        logits = as_logits(given, given.are_logits)
        found[0] = tempered(logits, table.votes[:, 0, : logits.shape[1]])
        notes.append(
            "The labels were checked against `predicted`. A model repeats the mistakes in its own "
            "training labels, so only predictions of held-out rows can show them."
        )
    if (rest := [index for index in slots if index not in found]) and filled >= FEWEST_GROUPS:
        vectors = embed(table.texts, encoder, states="pooled") if table.texts else table.features
        held_out = findings.held_out_predictions(table, np.asarray(vectors), rest)
        found |= zip(rest, held_out, strict=True)
    if filled and any(found.get(index) is None for index in rest):
        notes.append(f"The classifier needs {FEWEST_GROUPS} items or groups, so it was not used.")
    return found, notes
