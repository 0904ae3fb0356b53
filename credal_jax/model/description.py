"""A model in words: the summary of its fit, its weaknesses, and the facts that a notebook shows."""

import collections
import os
from collections.abc import Iterator

import numpy as np

from credal_jax.data.names import listed
from credal_jax.data.table import VoteTable, leading
from credal_jax.decisions.calibrators import row_errors
from credal_jax.decisions.policy import ACTIONS, TRUST, decide
from credal_jax.errors import warn
from credal_jax.model.contents import Contents
from credal_jax.presets.cross_fitting import Fitted

_FEW_EXAMPLES, _FEW_ROWS, _FLAT = 20, 200, 1e-3
_LITTLE_TRUSTED = 0.25


def weaknesses(fitted: Fitted, train: VoteTable) -> Iterator[str]:
    """Yields a sentence for each weakness of a fit, and warns of those that are not ordinary."""
    preset, state, scores, _ = fitted
    names, learns = np.array([slot.name for slot in train.slots]), not preset.wraps_a_model
    if len(train) < _FEW_ROWS and not train._is_bare:
        yield f"There are only {len(train)} training rows, so every score is rough."
    if single := listed(names[~state.supervised].tolist()):
        yield f"Too few items have two votes for {single}. {preset.single_vote_note}"
    counts, choices = leading(train.votes).sum(0), scores.probabilities.argmax(-1)
    faults = {
        f"Too few examples to learn {{}}: fewer than {_FEW_EXAMPLES} training items are outside "
        "the commonest class.": learns & (counts.sum(-1) - counts.max(-1) < _FEW_EXAMPLES),
        "The model gives every held-out item the same answer for {}.": (choices == choices[0]).all(
            0
        ),
        "The model gives every held-out item the same `aleatoric` for {}.": (
            state.supervised & (scores.aleatoric.std(0) < _FLAT)
        ),
        "The model gives every held-out item the same `epistemic` for {}.": (not train._is_bare)
        & (scores.epistemic.std(0) < _FLAT * np.abs(scores.epistemic).mean(0)),
    }
    # Most labels of a set are rare, so only a fault of all of them is a warning.
    in_set = np.array([slot.in_set for slot in train.slots])
    for sentence, slots in faults.items():
        if slots.any():
            yield (fault := sentence.format(listed(names[slots].tolist())))
            if (slots & ~in_set).any() or slots.all():
                warn(fault)


def summary(contents: Contents) -> list[str]:
    """Says how the model did on its calibration rows, and what it can promise."""
    preset, policy, rows = contents.preset, contents.policy, contents.calibration
    wrong = row_errors(preset, policy.tolerance, rows)
    known = np.isfinite(wrong)
    trusted = decide(preset, policy, rows.scores).action[known] == TRUST
    line = f"On {known.sum():,} held-out rows the model is right on {1 - wrong[known].mean():.0%}."
    if trusted.any():
        errors = wrong[known][trusted].mean()
        line += f" It trusts {trusted.mean():.0%} of them, with {errors:.0%} errors among those."
    lines = [line, *(str(promise) for promise in policy.promises if promise.met)]
    if trusted.mean() < _LITTLE_TRUSTED and policy.accept.risk == contents.config.risk_cap < 1:
        lines.append(
            f"Little can be trusted: only {trusted.mean():.0%} of the rows are familiar and have a "
            f"risk of at most {policy.accept.risk:g}. Label more rows, or raise --max_risk."
        )
    return lines


def hub_encoder(contents: Contents) -> str | None:
    """Returns the encoder's hub id, if it came from the hub."""
    name = contents.encoder.spec.name if contents.encoder else None
    return None if name is None or os.path.isabs(name) else name


def facts(contents: Contents) -> list[tuple[str, str]]:
    """Returns the rows of the table that a notebook and a model card show."""
    preset, policy, rows = contents.preset, contents.policy, contents.calibration
    content = "given features"
    if contents.encoder:
        content = f"texts, through {hub_encoder(contents) or 'a local encoder'}"
        if second := contents.encoder.spec.sentence_encoder:
            content += f" and {second.name}"
    actions = collections.Counter(decide(preset, policy, rows.scores).action.tolist())
    shares = (f"{n / actions.total():.0%} {ACTIONS[action]}" for action, n in actions.most_common())
    trained = int(rows.outcomes.cross_fitted.sum())
    among = f", of which {trained:,} are cross-fitted training items" if trained else ""
    found = [
        ("Preset", contents.config.preset),
        ("Input", preset.describe_input(content)),
        *((f"Classes of {slot.name}", listed(slot.classes, 30)) for slot in contents.slots),
        ("Training items", f"{len(contents.trained_on):,}"),
        ("Calibration items", f"{actions.total():,}{among}"),
        ("Actions on those", ", ".join(shares)),
        ("Accuracy on those", f"{1 - np.nanmean(row_errors(preset, policy.tolerance, rows)):.3f}"),
    ]
    if preset.has_label and not policy.tolerance:
        constant = rows.outcomes.plurality[rows.outcomes.voted[:, 0], 0].mean(0).max()
        found.append(("Accuracy of always the commonest class", f"{constant:.3f}"))
    return found
