"""Other epistemic scores, from the default model's own networks and features."""

import numpy as np
import scipy
from jaxtyping import Float
from sklearn.covariance import LedoitWolf
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import credal_jax as cj
from credal_jax.encoders.features import Features
from credal_jax.presets.outputs import HeadOutputs, Scores

ByRival = dict[str, Float[np.ndarray, " items"]]


def from_networks(model: cj.Model, scores: Scores, raw: HeadOutputs) -> ByRival:
    """The ensemble is the networks that predict the votes, of both trained groups."""
    assert raw.aleatoric is not None
    assert raw.aleatoric.logits is not None
    classes = len(model.slots[0].classes)
    members = {"mean": raw.mean.members, "aleatoric": raw.aleatoric.logits}
    logits = [
        x[:, :, 0, :classes].astype(float) / model.params[group]["constants"]["temperature"][0]
        for group, x in members.items()
    ]
    samples = scipy.special.softmax(np.concatenate(logits, 1), -1)
    entropy = scipy.stats.entropy
    return {
        "max-probability": 1 - scores.probabilities[:, 0].max(-1),
        "energy": -scipy.special.logsumexp(logits[0].mean(1), -1),
        "mutual information": entropy(samples.mean(1), axis=-1) - entropy(samples, axis=-1).mean(1),
        "variance between heads": samples.var(1).sum(-1),
    }


def from_features(
    train: Features, votes: Float[np.ndarray, "train classes"], items: Features
) -> ByRival:
    """Both use the pooled vectors that the kernel head reads, standardised by the training rows."""
    scaler = StandardScaler().fit(train.mean)
    known, new = (scaler.transform(x.mean.astype(float)).clip(-1e3, 1e3) for x in (train, items))
    distances, _ = NearestNeighbors(n_neighbors=5, metric="cosine").fit(known).kneighbors(new)
    shares = votes / votes.sum(-1, keepdims=True)
    means = np.linalg.lstsq(shares, known)[0]
    whitening = np.linalg.cholesky(LedoitWolf().fit(known - shares @ means).precision_)
    to_means = scipy.spatial.distance.cdist(new @ whitening, means @ whitening)
    return {"nearest neighbours": distances.mean(-1), "Mahalanobis": to_means.min(-1)}
