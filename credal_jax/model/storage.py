"""A model as a folder: `model.json`, an Orbax `checkpoint`, and `tokenizer.json`."""

import contextlib
import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from credal_jax._runtime.atomic import FolderFormat
from credal_jax.config import ERROR_TARGETS, Config
from credal_jax.data.options import ReadOptions
from credal_jax.data.table import Slot
from credal_jax.decisions.calibrators import CalibrationSet, Outcomes
from credal_jax.decisions.policy import CriticalClassRule, Policy, Thresholds
from credal_jax.decisions.radius import BoundSample
from credal_jax.decisions.risk import ReducibleCurve, RiskCurve, RowScores
from credal_jax.decisions.targets import AcceptRule, Promise
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.spec import EncoderSpec
from credal_jax.errors import CredalError
from credal_jax.model.calibration import calibrated_policy
from credal_jax.model.contents import Contents
from credal_jax.model.legacy.migrations import STORED_PRESETS, Stored, migrate
from credal_jax.presets.outputs import Groups, State
from credal_jax.training import checkpoints
from credal_jax.training.scaler import Scaler

FORMAT_VERSION = 3

_FORMAT = "credal_jax model"
_DESCRIPTION, _CHECKPOINT, _TOKENIZER = "model.json", "checkpoint", "tokenizer.json"
_MODEL_FOLDER = FolderFormat("a model", _FORMAT, (_DESCRIPTION, _CHECKPOINT, _TOKENIZER))
_POLICY_PARTS = {
    "thresholds": Thresholds,
    "risk": RiskCurve,
    "reducible": ReducibleCurve,
    "accept": AcceptRule,
    "critical": CriticalClassRule,
}

check_target = _MODEL_FOLDER.check_output


def save(contents: Contents, folder: Path, overwrite: bool) -> None:
    description, arrays = _describe(contents) | {"id": model_id(contents)}, _arrays(contents)
    description["digest"] = _digest(description, arrays, _tokenizer(contents))
    with _MODEL_FOLDER.replacing(folder, overwrite) as draft:
        checkpoints.write_arrays(draft / _CHECKPOINT, arrays)
        if contents.encoder:
            (draft / _TOKENIZER).write_bytes(contents.encoder.tokenizer.encode())
        (draft / _DESCRIPTION).write_text(
            json.dumps(description, indent=1) + "\n", encoding="utf-8"
        )
        try:
            load(draft, None)
        except CredalError as error:
            raise CredalError(
                f"The model could not be read back after writing, so {folder} was not changed. "
                f"({error})"
            ) from error


def stated_targets(folder: Path) -> dict[str, Any]:
    """Returns the error targets of a saved model, even if the rest of it is damaged."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        config = json.loads((folder / _DESCRIPTION).read_bytes())["config"]
        return {name: x for name in ERROR_TARGETS if (x := config[name]) != getattr(Config, name)}
    return {}


def model_id(contents: Contents) -> str:
    """Returns a loaded model's stored id, which no later setting can change, or else a new one."""
    return contents.id or _digest(_describe(contents), _arrays(contents), _tokenizer(contents))[:6]


def _tokenizer(contents: Contents) -> str:
    return contents.encoder.tokenizer if contents.encoder else ""


def _digest(description: Stored, arrays: checkpoints.Arrays, tokenizer: str) -> str:
    """Covers what was stored, apart from where the encoder is, which a user may have to change."""
    pinned = {**description, "digest": None}
    for part, place in (("encoder", "name"), ("config", "encoder")):
        pinned[part] = {**(description[part] or {}), place: None}
    text = json.dumps(pinned, sort_keys=True) + checkpoints.digest(arrays) + tokenizer
    return hashlib.sha256(text.encode()).hexdigest()


def describe_policy(policy: Policy) -> Stored:
    """Returns a policy as JSON data."""
    parts = {name: getattr(policy, name) for name in _POLICY_PARTS}
    parts = {name: part and part._asdict() for name, part in parts.items()}
    return vars(policy) | parts | {"promises": [promise._asdict() for promise in policy.promises]}


def _describe(contents: Contents) -> Stored:
    return {
        "format": _FORMAT,
        "format_version": FORMAT_VERSION,
        "preset": contents.preset.record(),
        "config": dataclasses.asdict(contents.config),
        "given": contents.given,
        "slots": [dataclasses.asdict(slot) for slot in contents.slots],
        "columns": contents.options.given(),
        "encoder": dataclasses.asdict(contents.encoder.spec) if contents.encoder else None,
        "policy": describe_policy(contents.policy),
        "assumption": contents.calibration.assumption,
        "label_type": contents.label_type,
        "notes": contents.notes,
    }


def _arrays(contents: Contents) -> dict[str, np.ndarray]:
    state, rows = contents.state, contents.calibration
    tree = {
        "groups": state.groups._asdict(),
        "encoder": contents.encoder and contents.encoder.frozen_weights,
        "scalers": {view: scaler._asdict() for view, scaler in state.scalers.items()},
        "supervised": state.supervised,
        "points": state.points,
        "scores": rows.scores._asdict(),
        "outcomes": rows.outcomes._asdict(),
        "sketches": rows.sketches,
        "bounds": {f"slot{i}": sample._asdict() for i, sample in enumerate(rows.bounds)},
        "indexed_ids": np.frombuffer(json.dumps(contents.indexed_ids).encode(), np.uint8),
        "trained_on": contents.trained_on,
        "machine_labelled": contents.machine_labelled if contents.machine_labelled.size else None,
        "tuned_on": contents.tuned_on,
        "calibrated_on": contents.calibrated_on,
    }
    return {k: np.asarray(x) for k, x in flatten_dict(tree, sep="-").items() if x is not None}


def load(folder: Path, encoder_name: str | None) -> Contents:
    if not (folder / _DESCRIPTION).is_file():
        state = f"it has no {_DESCRIPTION}" if folder.is_dir() else "there is no such folder"
        raise CredalError(f"{folder} is not a model: {state}. Name the --out of a finished fit.")
    try:
        description = json.loads((folder / _DESCRIPTION).read_text(encoding="utf-8"))
        if description["format_version"] > FORMAT_VERSION:
            raise CredalError(
                f"{folder} has format version {description['format_version']}, and this credal_jax "
                f"reads up to {FORMAT_VERSION}. Upgrade credal_jax."
            )
        arrays = checkpoints.read_arrays(folder / _CHECKPOINT)
        tokenizer = (folder / _TOKENIZER).read_bytes().decode() if description["encoder"] else ""
        if _digest(description, arrays, tokenizer) != description["digest"]:
            raise ValueError("its files are not the ones that were saved together")
    except CredalError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"{_DESCRIPTION} lacks {error}" if isinstance(error, KeyError) else error
        raise CredalError(
            f"The model {folder} is damaged: {cause}. Restore a copy, or fit again."
        ) from None
    tree = unflatten_dict(arrays, sep="-")
    migrate(description, tree)
    return _contents(description, tree, tokenizer, encoder_name)


def _contents(
    description: Stored, tree: Stored, tokenizer: str, encoder_name: str | None
) -> Contents:
    fields, encoder = _with_tuples(description["preset"]), None
    preset = STORED_PRESETS[fields.pop("name")](**fields)
    if spec := description["encoder"]:
        spec = EncoderSpec(**spec | {"name": encoder_name or spec["name"]})
        encoder = Encoder(spec, tokenizer, tree.get("encoder"))
    config = Config(**description["config"])
    slots = tuple(Slot(**_with_tuples(slot)) for slot in description["slots"])
    scalers = {view: Scaler(**arrays) for view, arrays in tree["scalers"].items()}
    rows = CalibrationSet(
        RowScores(**tree["scores"]),
        Outcomes(**tree["outcomes"]),
        [BoundSample(**tree["bounds"][f"slot{i}"]) for i in range(len(tree.get("bounds", ())))],
        description["assumption"],
        tree.get("sketches"),
    )
    # A migration leaves no policy where an earlier release fitted a wrong one.
    stored = description["policy"]
    return Contents(
        config=config,
        given=tuple(description["given"]),
        preset=preset,
        state=State(Groups(**tree["groups"]), scalers, tree["supervised"], tree["points"]),
        slots=slots,
        options=ReadOptions.of(**description["columns"]),
        encoder=encoder,
        calibration=rows,
        policy=_policy(stored) if stored else calibrated_policy(preset, rows, config, slots),
        trained_on=tree["trained_on"],
        machine_labelled=tree.get("machine_labelled", tree["trained_on"][:0]),
        tuned_on=tree["tuned_on"],
        calibrated_on=tree["calibrated_on"],
        indexed_ids=json.loads(tree["indexed_ids"].tobytes()),
        label_type=description["label_type"],
        notes=tuple(description["notes"]),
        id=description["id"],
    )


def _policy(stored: Stored) -> Policy:
    parts = {name: stored[name] and kind(**stored[name]) for name, kind in _POLICY_PARTS.items()}
    parts["promises"] = [Promise(**x) for x in stored["promises"]]
    return Policy(**stored | parts)


def _with_tuples(value: Any) -> Any:
    """Undoes JSON, which turns tuples into lists."""
    if isinstance(value, dict):
        return {name: _with_tuples(x) for name, x in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
