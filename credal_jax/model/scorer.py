"""Running the trained groups over any number of rows."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from credal_jax.decisions.policy import Evidence
from credal_jax.encoders.features import Features
from credal_jax.heads import Ignorance, Inputs
from credal_jax.model.scores import Scores, score_chunk
from credal_jax.training.batches import Statistics, TokenStates
from credal_jax.training.recipe import Recipe
from credal_jax.training.stages import Variables, run_networks


@dataclasses.dataclass(frozen=True, eq=False)
class Scorer:
    """The trained groups. `supervised` slots had several votes on enough training rows.

    `points` lie in each slot's unit ball. They are fixed, so that a row's draws are its own.
    """

    recipe: Recipe
    variables: Variables
    statistics: Statistics
    supervised: Bool[np.ndarray, " slots"]
    points: Float[np.ndarray, "draws slots classes"]

    def outputs(self, features: Features) -> dict[str, PyTree]:
        """Each group's raw output. The default epistemic group's is the leverage."""
        tokens = tokens_for(self.recipe, features)
        outputs = run_networks(
            self.recipe, self.variables, self.statistics, tokens, np.arange(len(tokens))
        )
        if not self.recipe.paper:
            outputs["epistemic"] = leverage(
                self.recipe, self.variables["epistemic"], mean_tokens(tokens, self.statistics)
            )
        return outputs

    def scores(
        self, outputs: dict[str, PyTree], corrections: Int[np.ndarray, "items slots"] | None = None
    ) -> Scores:
        draws, slots, classes = self.points.shape
        if corrections is None:
            corrections = np.full((len(outputs["mean"].logits), slots), -1)
        size = int(np.clip(2**22 // (slots * classes * max(draws, 9 * classes)), 1, 128))
        fixed = jax.device_put((self.variables, self.supervised, self.points))
        return Scores(
            *in_chunks(
                functools.partial(score_chunk, self.recipe.structure, *fixed),
                (outputs, corrections),
                size,
            )
        )

    def evidence(self, scores: Scores, flags: Sequence[tuple[str, ...]]) -> Evidence:
        """A row's top-level scores, with what else decisions need."""
        recipe, headline = self.recipe, self.recipe.headline
        ambiguous = headline
        if recipe.paper or not recipe.has_label:
            supervised = self.supervised & recipe.is_concept
            ambiguous = supervised if supervised.any() else headline
        return Evidence(
            scores.probabilities[:, headline],
            scores.by_class[:, headline],
            scores.contest[:, headline],
            scores.epistemic[:, headline].mean(-1),
            scores.aleatoric[:, ambiguous].mean(-1),
            np.array([bool(own) for own in flags]),
        )


def tokens_for(recipe: Recipe, features: Features) -> TokenStates:
    return (features.pooled() if recipe.paper else features).tokens


def mean_tokens(tokens: TokenStates, statistics: Statistics) -> Float[np.ndarray, "items width"]:
    """The default epistemic group's pooling. It is not learned, so it forgets nothing unusual."""
    means = np.array([item.mean(0, np.float32) for item in tokens])
    return in_chunks(lambda x: _standardised(statistics, x), means, 256)


@jax.jit
def _standardised(statistics: Statistics, vectors: Array) -> Array:
    return statistics.standardise(Inputs.of_vectors(vectors)).tokens


def leverage(
    recipe: Recipe, variables: Variables, pooled: Float[np.ndarray, "items width"]
) -> Float[np.ndarray, " items"]:
    return in_chunks(
        functools.partial(_leverage, Ignorance(recipe.classes), jax.device_put(variables)),
        pooled,
        256,
    )


_leverage = jax.jit(Ignorance.leverage, static_argnums=0)


def in_chunks(function: Callable[[PyTree], PyTree], rows: PyTree, size: int) -> Any:
    """Maps a compiled function over rows at one shape, repeating the last row to fill it."""
    count = len(jax.tree.leaves(rows)[0])
    parts = []
    for start in range(0, count, size):
        index = np.minimum(np.arange(start, start + size), count - 1)
        parts.append(jax.device_get(function(jax.tree.map(lambda x, index=index: x[index], rows))))
    return jax.tree.map(lambda *xs: np.concatenate(xs)[:count], *parts)
