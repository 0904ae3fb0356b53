"""Bayesian classifiers behind one interface: `fit` a network, then `sample` from the result.

Each network is an MLP. It takes frozen features, or small images, which it flattens.

>>> import jax, numpy as np
>>> x = np.random.default_rng(0).normal(size=(64, 4))
>>> posterior = fit(MCDropout(classes=2, hidden=(8,)), x, x[:, 0] > 0, key=jax.random.key(0))
>>> posterior.sample(x[:5], key=jax.random.key(1), count=20).shape
(20, 5, 2)
"""

from credal_jax.posteriors.networks import DeepEnsemble, LowRankBNN, MCDropout, MeanFieldBNN
from credal_jax.posteriors.posterior import Posterior, fit

__all__ = ["DeepEnsemble", "LowRankBNN", "MCDropout", "MeanFieldBNN", "Posterior", "fit"]
