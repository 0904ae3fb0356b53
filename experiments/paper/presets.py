"""The `paper` preset as a method, on classes or on candidate answers."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

import credal_jax as cj
from credal_jax import losses
from credal_jax._core.arrays import centre
from credal_jax._core.geometry import target_width
from credal_jax.baselines import Bench, Estimate
from credal_jax.baselines.networks import CLASSIFIER, REGRESSOR, ClassMask, Family, NetworkOutput
from credal_jax.encoders.features import Indices
from credal_jax.training.step import Batch
from experiments.paper.predictions import estimate_of_rows


def paper(bench: Bench, seed: int, rows: Indices) -> Estimate:
    if bench.level == "candidates":
        return _paper_on_candidates(bench, seed, rows)
    trainer, table = bench._trainer, bench.table
    if bench.level == "pooled":
        table = dataclasses.replace(table, texts=None, features=trainer.features.mean)
    model = cj.fit(table, preset="paper", seed=seed, **trainer.settings)
    if trainer.folder:
        model.save(trainer.folder / f"paper-seed{seed}", overwrite=True)
    asked = table.take(rows)
    return estimate_of_rows(model.predict(asked), asked)


def _sigma(raw: Any) -> Array:
    return jax.nn.softplus(raw[..., 0, :]) + 1e-6


def _error_loss(raw: NetworkOutput, batch: Batch, real: ClassMask) -> tuple[Array, Array]:
    """Eq. 10 with the given shares in the place of a majority."""
    given, beta = batch.given, batch.weights.beta
    mu, shares, sigma = given["mean"][:, None], given["votes"][:, None], _sigma(raw)
    miss = sigma - target_width(jnp.abs(jax.nn.softmax(mu) - shares))
    divergence = losses.hausdorff_kl(centre(mu, real), sigma)
    return jnp.square(miss).mean(-1) + beta * divergence, given["votes"].any(-1)


_SPREAD = Family("spread", 1, _error_loss, CLASSIFIER.read)


def _paper_on_candidates(bench: Bench, seed: int, rows: Indices) -> Estimate:
    """The shared classifier and regressor are its mean and aleatoric heads."""
    trainer = bench._trainer
    material = trainer.train_data
    mu = trainer.outputs(CLASSIFIER, seed, np.arange(len(bench.table)))[..., 0, :]
    material = dataclasses.replace(material, given={"votes": material.given["votes"], "mean": mu})
    config = dataclasses.replace(trainer.config, seed=seed)
    variables = trainer.fit(_SPREAD, config, material, bench.train)
    sigma = np.asarray(_sigma(trainer.apply(trainer.network(_SPREAD), variables, rows)))
    p = trainer.estimate(CLASSIFIER, seed, rows).probabilities
    return Estimate(
        p, 2 * np.log(sigma).mean(-1), trainer.estimate(REGRESSOR, seed, rows).aleatoric
    )
