"""Running a preset's pure functions over any number of items. Fitting and predicting both do."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from credal_jax._runtime import devices
from credal_jax.encoders.features import Features
from credal_jax.heads import Inputs
from credal_jax.presets.credal_sets import size_groups
from credal_jax.presets.outputs import HeadOutputs, Scores, State
from credal_jax.training.batches import BatchShape
from credal_jax.training.inference import map_batches, map_rows

if TYPE_CHECKING:
    from credal_jax.presets.base import Preset

# Fields of `Scores` to leave out, as None. The compiler then drops the work behind them.
Skipped = tuple[str, ...]
BOUNDS: Skipped = ("lower", "upper")
FOR_CALIBRATION: Skipped = ("sigma", "auxiliary")
# The bounds' solver works on about this many numbers at a time.
_BLOCK_NUMBERS = 2**18
_ROWS_PER_CALL = 128


def forward(
    preset: "Preset", state: State, inputs: Mapping[str, Inputs], skip: Skipped = ()
) -> tuple[Scores, HeadOutputs]:
    """Returns a batch's scores and its heads' outputs, from the encoder's states by view. Pure."""
    outputs, present = preset.apply_heads(state, inputs), inputs[preset.views[0]].lengths > 0
    corrections = jnp.full((len(present), len(preset.classes)), -1)
    return _scored(preset, skip, state, outputs, corrections, present), outputs


def score_features(
    preset: "Preset", state: State, features: Features, skip: Skipped = ()
) -> tuple[Scores, HeadOutputs]:
    """Runs `forward` over any number of items."""
    return over_items(forward, preset, state, features, skip)


def score_only(preset: "Preset", state: State, features: Features, *fields: str) -> Scores:
    """Computes some fields of the scores, and runs only the heads that they need."""
    skip = tuple(name for name in Scores._fields if name not in fields)
    return over_items(_scores_alone, preset, state, features, skip)


def score_outputs(
    preset: "Preset",
    state: State,
    outputs: HeadOutputs,
    corrections: Int[np.ndarray, "items slots"] | None = None,
    skip: Skipped = (),
) -> Scores:
    """Scores items whose heads have run: out-of-fold ones, or those with corrected concepts."""
    if corrections is None:
        corrections = np.full(outputs.mean.logits.shape[:2], -1)
    return map_rows(_from_outputs, (preset, skip), (state,), (outputs, corrections), _ROWS_PER_CALL)


def over_items(
    function: Callable[..., PyTree],
    preset: "Preset",
    state: State,
    features: Features,
    *more: PyTree,
) -> PyTree:
    """Returns `function(preset, state, inputs, *more)` for all items, a batch at a time."""
    views, shape = {view: features.view(view) for view in preset.views}, None
    # A lone vector keeps the usual shape, and so its rounding, which scikit-learn relies on.
    if len(features) == 1 and features.of_texts:
        shape = BatchShape.for_one(max(int(x.lengths[0]) for x in views.values()), preset.packed)
    static, rows = (function, preset, more), np.arange(len(features))
    return map_batches(_call, static, (state,), views, rows, shape, packed=preset.packed)


def _call(static: PyTree, state: State, inputs: Mapping[str, Inputs]) -> PyTree:
    function, preset, more = static
    return function(preset, state, inputs, *more)


def _scores_alone(*arguments: PyTree) -> Scores:
    return forward(*arguments)[0]


def _from_outputs(static: tuple["Preset", Skipped], state: State, rows: PyTree) -> Scores:
    outputs, corrections = rows
    return _scored(*static, state, outputs, corrections, jnp.ones(len(corrections), bool))


def _scored(
    preset: "Preset",
    skip: Skipped,
    state: State,
    outputs: HeadOutputs,
    corrections: Int[Array, "items slots"],
    present: Bool[Array, " items"],
) -> Scores:
    """Scores a block of rows at a time, and skips the blocks that are all padding."""

    def score(rows: PyTree) -> Scores:
        scores = preset.score(
            state._replace(without_bounds="lower" in skip), *devices.divided(rows)
        )
        return scores._replace(**dict.fromkeys(skip))  # type: ignore[arg-type]

    solved = sum(len(slots) * classes for slots, classes in size_groups(preset))
    size = max(1, _BLOCK_NUMBERS // (solved * len(state.points)))
    size, items = (1 << size.bit_length() - 1) * devices.capacity(), len(present)
    if items <= size:
        return score((outputs, corrections))

    def blocks(x: Array) -> Array:
        x = jnp.pad(x, [(0, -items % size)] + [(0, 0)] * (x.ndim - 1), mode="edge")
        return x.reshape(-1, size, *x.shape[1:])

    def one(block: PyTree) -> Scores:
        shapes = jax.eval_shape(score, block[0])
        empty = functools.partial(jax.tree.map, lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        return jax.lax.cond(block[1].any(), lambda: score(block[0]), empty)

    scores = jax.lax.map(one, jax.tree.map(blocks, ((outputs, corrections), present)))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:items], scores)
