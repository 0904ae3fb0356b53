"""A JAX function as an ONNX model, running one in ONNX Runtime, and calibrating one in 8 bits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import onnx
import onnxruntime
from jaxtyping import Array, Float
from onnx import helper

import credal_jax
from credal_jax.data.table import VoteTable
from credal_jax.encoders import backbone
from credal_jax.encoders.features import Flags
from credal_jax.encoders.tokens import Tokens
from credal_jax.errors import CredalError
from credal_jax.export.graph import Arrays, Signature, scoring, signature
from credal_jax.export.primitives import ENCODER_PRODUCT, Translator
from credal_jax.export.tensors import element_type
from credal_jax.model.model import Model
from credal_jax.presets.outputs import Scores
from credal_jax.presets.scoring import BOUNDS

_OPSET, _IR_VERSION = 20, 9
_BATCH_TOKENS = 1024


def to_onnx(
    function: Callable[[Arrays], Mapping[str, Any]], inputs: Signature, quantise: bool = False
) -> bytes:
    """Returns the serialised model. `quantise` gives the encoder's products 8-bit factors."""
    with nn.intercept_methods(_marked):
        traced = jax.jit(function).trace(inputs)
    jaxpr, outputs = traced.lojax.jaxpr, traced.out_info  # `lojax` expands composite primitives.
    builder, tensors = Translator(quantise), []
    for name, array in sorted(inputs.items()):
        tensors.append(builder.squeezed(name, range(array.ndim), array.shape))
        for axis, size in enumerate(array.shape):
            if not isinstance(size, int):
                size_node = builder.node("Shape", name, start=axis, end=axis + 1)
                builder.sizes.setdefault(str(size), size_node)
    results = zip(sorted(outputs.items()), builder.run(jaxpr, tensors), strict=True)
    ends = [(_declared(n, x), builder.expand(y, range(x.ndim), x.shape)) for (n, x), y in results]
    if sum(x.nbytes for x in builder.constants.values()) > onnx.checker.MAXIMUM_PROTOBUF:
        raise CredalError("An ONNX file holds up to 2 GB. Use --bits=8 or --format=stablehlo.")
    model = helper.make_model(
        builder.graph([_declared(*item) for item in inputs.items()], ends),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="credal_jax",
        producer_version=credal_jax.__version__,
    )
    return bytes(model.SerializeToString())


def run_sorted(
    session: onnxruntime.InferenceSession, texts: Sequence[Tokens]
) -> dict[str, np.ndarray]:
    """Returns each output for all texts, which are run in batches of similar length."""
    lengths, parts = np.array([len(text.ids) for text in texts]), []
    waiting = order = np.argsort(-lengths, kind="stable")
    while len(waiting):
        rows, waiting = np.split(waiting, [max(1, _BATCH_TOKENS // lengths[waiting[0]])])
        mask = np.arange(lengths[rows[0]]) < lengths[rows, None]
        ids, types = np.zeros((2, *mask.shape), np.int64)
        ids[mask] = np.concatenate([texts[row].ids for row in rows])
        types[mask] = np.concatenate([texts[row].types for row in rows])
        inputs = {"input_ids": ids, "token_type_ids": types, "attention_mask": np.int64(mask)}
        flagged = np.array([bool(texts[row].flags) for row in rows])
        parts.append(session.run(None, inputs | {"flagged": flagged}))
    columns = zip(session.get_outputs(), zip(*parts, strict=True), strict=True)
    return {output.name: np.concatenate(own)[np.argsort(order)] for output, own in columns}


def calibrated_in_8_bits(model: Model, data: object, **settings: Any) -> Model:
    """Does what `Model.calibrate` does, with the quantised encoder in place of the model's own."""
    return _Quantised(model._contents).calibrate(data, **settings)


class _Quantised(Model):
    def _calibration_scores(self, table: VoteTable) -> tuple[Scores, Flags, None]:
        contents = self._contents
        if not contents.encoder or table.features is not None:
            raise CredalError("--bits=8 quantises the encoder, so it needs texts, not features.")
        score, texts = scoring(contents), contents.encoder.tokenize(table.contents)

        def fields(inputs: Arrays) -> dict[str, Any]:
            found = score(inputs)._asdict().items()
            return {name: x for name, x in found if x is not None and name not in BOUNDS}

        session = onnxruntime.InferenceSession(to_onnx(fields, signature(contents), quantise=True))
        scores = Scores._make(map(run_sorted(session, texts).get, Scores._fields))
        scores = scores._replace(choices=scores.choices.astype(np.int32))
        return scores, [text.flags for text in texts], None


def _declared(name: str, array: jax.ShapeDtypeStruct) -> onnx.ValueInfoProto:
    shape = [size if isinstance(size, int) else str(size) for size in array.shape]
    return helper.make_tensor_value_info(name, element_type(array.dtype), shape)


@jax.jit
def layer_norm(
    x: Float[Array, "*batch width"],
    scale: Float[Array, " width"],
    bias: Float[Array, " width"],
    epsilon: float,
) -> Float[Array, "*batch width"]:
    """Normalises the last axis. The translator recognises this function by its name."""
    scale, bias = (jax.numpy.broadcast_to(y, x.shape) for y in (scale, bias))
    return jax.nn.standardize(x, epsilon=epsilon) * scale + bias


def _marked(call: Callable[..., Any], arguments: Any, keywords: Any, context: Any) -> Any:
    """Marks the layer norms and the encoder's products, so that the translator can find them."""
    module = context.module if context.method_name == "__call__" else None
    if isinstance(module, nn.LayerNorm):
        params = module.variables["params"]
        bias = params.get("bias", np.zeros(params["scale"].shape, np.float32))
        return layer_norm(*arguments, params["scale"], bias, module.epsilon)
    if isinstance(module, backbone.Dense):
        with jax.named_scope(ENCODER_PRODUCT):
            return call(*arguments, **keywords)
    return call(*arguments, **keywords)
