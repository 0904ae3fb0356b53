"""Bringing a stored model of an earlier format up to the current one."""

import dataclasses
from typing import Any

import numpy as np

from credal_jax import presets
from credal_jax.config import Config
from credal_jax.decisions.policy import ACTIONS
from credal_jax.model.legacy.version_1 import DefaultVersion1
from credal_jax.presets.external_checks import OUT_OF_SAMPLE

# `model.json`, or the nested arrays of the checkpoint.
Stored = dict[str, Any]
STORED_PRESETS: dict[str, type[presets.Preset]] = {
    **presets.BY_NAME,
    DefaultVersion1.name: DefaultVersion1,
}


def migrate(description: Stored, arrays: Stored) -> None:
    """Updates both in place. Their digest must have been checked before."""
    for step in (_from_format_1, _from_format_2)[description["format_version"] - 1 :]:
        step(description, arrays)


def _from_format_1(description: Stored, arrays: Stored) -> None:
    config, slots = description["config"], description["slots"]
    method = config | {
        "name": config["preset"],
        "version": 1,
        "classes": [len(slot["classes"]) for slot in slots],
        "has_label": slots[0]["name"] == "label",
        "decorrelated": config["decorrelation"] > 0,
    }
    description |= {"method": method, "id": description["digest"][:6]}
    description |= {"radius": None, "held_back": "review", "label_type": "str"}
    arrays["scalers"] = {
        "pooled" if config["preset"] == "paper" else "tokens": arrays["statistics"]
    }
    arrays["tuned_on"], arrays["indexed_ids"] = arrays["chose_on"], np.frombuffer(b"[]", np.uint8)
    arrays["evidence"]["raw_risk"] = arrays["evidence"].pop("contest")
    rows = len(arrays["outcomes"]["voted"])
    arrays["outcomes"] |= {"units": np.arange(rows), "cross_fitted": np.zeros(rows, bool)}


def _from_format_2(description: Stored, arrays: Stored) -> None:
    method, config = description["method"], description["config"]
    preset = STORED_PRESETS[method["name"]]
    if method["name"] == "default":  # It had no kernel head.
        preset = DefaultVersion1 if method["version"] == 1 else presets.Attention
    fields = {x.name: method[x.name] for x in dataclasses.fields(preset) if x.name in method}
    description["preset"] = fields | {"name": preset.name}
    for slot in description["slots"]:
        yes_or_no = slot["classes"] == ["no", "yes"] and slot["name"] != "label"
        slot["in_set"] = yes_or_no and (
            "multi_label" in description["columns"] or not method["has_label"]
        )

    # The model gains the cap on `risk`, and keeps its thresholds, so it only ever trusts less.
    config["max_risk"] = Config.of(config["preset"]).max_risk
    if preset is DefaultVersion1 or config["preset"] == "paper":
        config["ambiguous_above"] = None
    description["given"] = list(Config(**config).changes)
    accept = description["gate"] or {"risk": 1.0, **description["thresholds"]}
    description["policy"] = {
        "thresholds": description["thresholds"],
        "risk": description["risk"],
        "reducible": None,
        "cuts": description["label_set_cuts"],
        "radius": description["radius"],
        "tolerance": config.get("tolerance", 0.0),
        "accept": accept | {"risk": min(accept["risk"], Config(**config).risk_cap)},
        "critical": description["critical_guard"],
        "held_back": ACTIONS.index(description["held_back"]),
        "promises": description["promises"],
    }
    # With no label, `risk` was the slots' mean, and not the chance that the row is wrong.
    if not method["has_label"] and len(method["classes"]) > 1:
        description["policy"] = None
    description["assumption"] = OUT_OF_SAMPLE * (config["preset"] == "external")

    scores, outcomes = arrays["evidence"], arrays["outcomes"]
    arrays["scores"] = scores | {"choices": scores["probabilities"].argmax(-1)}
    top = outcomes.pop("leading")
    outcomes["plurality"] = np.float32(top / np.maximum(top.sum(-1, keepdims=True), 1))
