"""Fitting the three groups to a table's features, by its plan."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float, PyTree

from credal_jax.encoders.features import Features
from credal_jax.heads import Ignorance
from credal_jax.model.scorer import Scorer, leverage, mean_tokens, tokens_for
from credal_jax.model.scores import ball_points, opinions
from credal_jax.training.batches import Rows, Shape, Statistics
from credal_jax.training.loop import Material
from credal_jax.training.plan import FOLDS, Plan, fold_numbers, stopping_rows
from credal_jax.training.recipe import GROUPS, Recipe
from credal_jax.training.rescaling import entropy_lines, temperatures
from credal_jax.training.stages import Variables, run_networks, train_networks

_ENOUGH_SUPERVISION = 20
_LEVERAGE_FOLDS = 20


def fit_groups(
    recipe: Recipe,
    features: Features,
    targets: dict[str, np.ndarray],
    groups: list[str],
    plan: Plan,
    checkpoints: Path | None,
) -> tuple[Scorer, dict[str, PyTree]]:
    """The trained groups, and their raw outputs for all rows: out of fold, if there are folds."""
    tokens = tokens_for(recipe, features)
    statistics = Statistics.of(tokens, plan.train)
    shape = Shape.of(
        [tokens[i] for i in np.union1d(plan.train, plan.choose)], recipe.config.batch_size
    )
    material = Material(tokens, statistics, shape, targets)
    variables, outputs = _train(recipe, material, groups, plan, checkpoints)
    known = (targets["entropy"][plan.train] >= 0).sum(0)
    annotated = targets["votes"][plan.train].any(-1).sum(0)
    supervised = known >= np.clip(annotated / 2, 1, _ENOUGH_SUPERVISION)
    scorer = Scorer(recipe, variables, statistics, supervised, ball_points(recipe))
    if recipe.paper:
        return scorer, outputs
    scorer = dataclasses.replace(
        scorer, variables=_rescaled(recipe, variables, outputs, targets, plan.choose)
    )
    ignorance, outputs["epistemic"] = _fit_ignorance(scorer, material, outputs, groups, plan)
    return dataclasses.replace(
        scorer, variables=scorer.variables | {"epistemic": ignorance}
    ), outputs


def _train(
    recipe: Recipe, material: Material, groups: list[str], plan: Plan, checkpoints: Path | None
) -> tuple[Variables, dict[str, PyTree]]:
    def train(rows: Rows, run: str = "") -> Variables:
        stop = plan.choose
        if plan.folds is not None:
            rows, stop = stopping_rows(groups, rows) if recipe.config.patience else (rows, rows[:0])
        return train_networks(recipe, material, rows, stop, checkpoints, run)

    def run(variables: Variables, rows: Rows) -> dict[str, PyTree]:
        return run_networks(recipe, variables, material.statistics, material.tokens, rows)

    variables = train(plan.train)
    outputs = run(variables, np.arange(len(groups)))
    for fold in range(FOLDS) if plan.folds is not None else ():
        left_out = plan.train[plan.folds == fold]
        others = train(plan.train[plan.folds != fold], f"fold {fold + 1} of {FOLDS}")
        for whole, part in zip(
            *map(jax.tree.leaves, (outputs, run(others, left_out))), strict=True
        ):
            whole[left_out] = part
    return variables, outputs


def _rescaled(
    recipe: Recipe,
    variables: Variables,
    outputs: dict[str, PyTree],
    targets: dict[str, np.ndarray],
    rows: Rows,
) -> Variables:
    votes, ambiguity = targets["votes"][rows], outputs["aleatoric"]
    temperature = temperatures(outputs["mean"].logits[rows], votes, recipe.real)
    if recipe.strict:  # The label must follow from the very probabilities that are shown.
        temperature[1:] = 1
    constants = {
        "mean": {"temperature": temperature},
        "aleatoric": {
            "temperature": temperatures(ambiguity.logits[rows].mean(1), votes, recipe.real),
            "line": entropy_lines(ambiguity.entropy[rows].mean(1), targets["entropy"][rows]),
        },
    }
    return {group: {**variables[group], "constants": own} for group, own in constants.items()}


def _fit_ignorance(
    scorer: Scorer, material: Material, outputs: dict[str, PyTree], groups: list[str], plan: Plan
) -> tuple[Variables, Float[np.ndarray, " items"]]:
    recipe, head = scorer.recipe, Ignorance(scorer.recipe.classes)
    pooled = mean_tokens(material.tokens, material.statistics)
    votes = material.given["votes"][plan.train]
    counts = (votes / np.maximum(votes.sum(-1, keepdims=True), 1e-9)).sum(0)
    key = jax.random.fold_in(jax.random.key(recipe.config.seed), GROUPS.index("epistemic"))
    variables = head.init(key, pooled[plan.train], counts)
    leverages = leverage(recipe, variables, pooled)
    if plan.folds is not None:
        folds = fold_numbers([groups[i] for i in plan.train], _LEVERAGE_FOLDS)
        leverages[plan.train] = head.leverage_out_of_fold(variables, pooled[plan.train], folds)
    held_out = np.union1d(plan.choose, plan.calibrate)
    seen = jax.device_get(opinions(recipe.structure, scorer.variables, scorer.supervised, outputs))
    return head.tune(
        variables, leverages[held_out], seen.doubt[held_out], seen.aleatoric[held_out]
    ), leverages
