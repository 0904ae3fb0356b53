"""An export as a folder: the graph, `export.json`, and `tokenizer.json`."""

import dataclasses
import importlib.util
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

import credal_jax
from credal_jax._runtime.atomic import FolderFormat
from credal_jax.decisions.policy import ACTIONS
from credal_jax.encoders.tokens import UNKNOWN_TOKENS, make_tokenizer
from credal_jax.errors import CredalError
from credal_jax.export.graph import Signature, predicting, signature
from credal_jax.model.model import Model

_GRAPHS = {"stablehlo": "model.stablehlo", "onnx": "model.onnx"}
_FOLDER = FolderFormat(
    "an export", "credal_jax export", ("export.json", "tokenizer.json", *_GRAPHS.values())
)


def check_export(model: Model, folder: Path, kind: str, bits: int, overwrite: bool) -> None:
    """Refuses an export that would fail or destroy something, before any slow step."""
    contents = model._contents
    if kind not in _GRAPHS:
        raise CredalError(f"--format must be {' or '.join(_GRAPHS)}; got {kind!r}.")
    if bits not in (8, 32):
        raise CredalError(f"--bits must be 32 or 8; got {bits}.")
    if bits == 8 and not (kind == "onnx" and contents.encoder):
        raise CredalError("--bits=8 is for --format=onnx, and not for a model fitted on features.")
    if kind == "onnx" and not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise CredalError('--format=onnx needs an extra. In the clone, run: pip install ".[onnx]"')
    if kind == "stablehlo" and jax.device_count() > 1:
        raise CredalError(
            f"A StableHLO export made here would need {jax.device_count()} devices to run. "
            "Export on one device, as with JAX_PLATFORMS=cpu."
        )
    if contents.preset.wraps_a_model:
        raise CredalError("An external model needs your own model's predictions. Use `predict`.")
    if contents.encoder and contents.encoder.spec.pair_pooling:
        raise CredalError(
            "This model also encodes each text of a pair alone, which an export cannot do. Use "
            "`predict` or `serve`, or fit with an encoder that is not a sentence encoder."
        )
    _FOLDER.check_output(folder, overwrite)


def write_export(
    model: Model,
    folder: Path,
    kind: str,
    bits: int = 32,
    overwrite: bool = False,
    training_ids: bool = False,
) -> None:
    """Writes the folder whole or not at all. For 8 bits, pass `calibrated_in_8_bits(model)`."""
    check_export(model, folder, kind, bits, overwrite)
    contents = model._contents
    function, inputs = predicting(contents), signature(contents)
    if kind == "onnx":
        from credal_jax.export.onnx_model import to_onnx

        graph = to_onnx(function, inputs, quantise=bits == 8)
    else:
        graph = _to_stablehlo(function, inputs)
    about = {"format": _FOLDER.marker, "graph": _GRAPHS[kind], "bits": bits} | _describe(model)
    with _FOLDER.replacing(folder, overwrite) as draft:
        (draft / _GRAPHS[kind]).write_bytes(graph)
        if encoder := contents.encoder:
            spec = encoder.spec
            tokenizer = make_tokenizer(encoder.tokenizer, spec.max_length, spec.truncation_side)
            (draft / "tokenizer.json").write_bytes(tokenizer.to_str().encode())
            unknown = {i for i in map(tokenizer.token_to_id, UNKNOWN_TOKENS) if i is not None}
            about |= {"prefix": spec.prefix, "unknown_token_ids": sorted(unknown)}
        if training_ids:
            about["training_ids"] = list(contents.indexed_ids)
        (draft / "export.json").write_text(json.dumps(about, indent=1) + "\n", "utf-8")


def _to_stablehlo(function: Any, inputs: Signature) -> bytes:
    """Serialises the graph without the local paths of the source files that it was traced from."""
    before = jax.config.values[setting := "jax_traceback_in_locations_limit"]
    jax.config.update(setting, 0)
    try:
        export = jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "tpu"))
        return bytes(export(inputs).serialize())
    finally:
        jax.config.update(setting, before)


def _describe(model: Model) -> dict[str, Any]:
    policy = model._contents.policy
    thresholds = policy.thresholds._asdict() | {
        "label_set_cuts": list(policy.cuts),
        "tolerance": policy.tolerance,
        "gate": policy.accept._asdict(),
        "critical_guard": policy.critical and policy.critical._asdict(),
    }
    # JSON has no infinity, which stands for a limit that no row or every row passes.
    largest = float(np.finfo(np.float32).max)
    return {
        "version": credal_jax.__version__,
        "jax_version": jax.__version__,
        "model_id": model.id,
        "has_label": model._contents.preset.has_label,
        "slots": [dataclasses.asdict(slot) for slot in model.slots],
        "actions": ACTIONS,
        "thresholds": jax.tree.map(lambda x: min(max(x, -largest), largest), thresholds),
        "promises": list(map(str, model.promises)),
    }
