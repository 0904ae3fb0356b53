"""Both presets' networks and losses in PyTorch, on our parameters.

They serve data with a label and concepts, in which every slot has the same number of classes.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as functional

from credal_jax.config import Config

Tensor = Any
Params = dict[str, Any]


class Batch(NamedTuple):
    """`x` holds pooled vectors, or tokens end to end with their `owners`."""

    x: Tensor
    owners: Tensor
    votes: Tensor
    entropy: Tensor
    mu: Tensor


def _mean(values: Tensor, where: Tensor) -> Tensor:
    return (values * where).sum() / where.expand_as(values).sum().clamp(min=1)


def _cross_entropy(logits: Tensor, votes: Tensor) -> Tensor:
    shares = votes / votes.sum(-1, keepdim=True).clamp(min=1e-9)
    return -(shares * logits.log_softmax(-1)).sum(-1)


def _label_and_concepts(values: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
    voted = votes.any(-1)
    return _mean(values[:, 0], voted[:, 0]), _mean(values[:, 1:], voted[:, 1:])


def _task(p: Params, concepts: Tensor) -> Tensor:
    return torch.addmm(p["bias"], concepts.flatten(1), p["kernel"].flatten(0, 1))


def _mlp(p: Params, x: Tensor, rate: float) -> Tensor:
    first, norm, last = p["Dense_0"], p["LayerNorm_0"], p["DenseGeneral_0"]
    x = torch.addmm(first["bias"], x, first["kernel"])
    x = functional.layer_norm(x, x.shape[-1:], norm["scale"], norm["bias"], 1e-6)
    x = functional.dropout(functional.gelu(x, approximate="tanh"), rate)
    x = torch.addmm(last["bias"].flatten(), x, last["kernel"].flatten(1))
    return x.unflatten(1, last["bias"].shape)


def paper_logits(p: Params, x: Tensor, rate: float) -> Tensor:
    concepts = _mlp(p, x, rate)[:, 1:]
    return torch.cat([_task(p["task"], concepts.softmax(-1))[:, None], concepts], 1)


def _paper_mean(p: Params, batch: Batch, config: Config) -> Tensor:
    values = _cross_entropy(paper_logits(p, batch.x, config.dropout), batch.votes)
    return sum(_label_and_concepts(values, batch.votes))


def _paper_aleatoric(p: Params, batch: Batch, config: Config) -> Tensor:
    predicted = functional.softplus(_mlp(p, batch.x, config.dropout)) + 1e-6
    return _mean((predicted - batch.entropy) ** 2, batch.entropy >= 0)


def _hausdorff_kl(mu: Tensor, sigma: Tensor) -> Tensor:
    with torch.no_grad():
        gap, pull = (sigma**2).amax(-1, keepdim=True) - sigma**2, sigma * mu
        low = (pull.abs() * (gap == 0)).sum(-1, keepdim=True).clamp(min=1e-12)
        high = pull.norm(dim=-1, keepdim=True).clamp(min=1e-12)
        for _ in range(32):
            middle = (low * high).sqrt()
            long = (pull / (middle + gap)).norm(dim=-1, keepdim=True) > 1
            low, high = torch.where(long, middle, low), torch.where(long, high, middle)
        u = functional.normalize(pull / (high + gap), dim=-1)
    return ((mu + sigma * u) ** 2 + sigma**2 - 1 - 2 * sigma.log()).sum(-1) / 2


def _paper_epistemic(p: Params, batch: Batch, config: Config) -> Tensor:
    sigma = (functional.softplus(_mlp(p, batch.x, config.dropout)) + 1e-6)[:, 1:]
    mu, votes = batch.mu[:, 1:], batch.votes[:, 1:]
    top = votes == votes.amax(-1, keepdim=True)
    target = 0.05 + 1.45 * (mu.softmax(-1) - top.float()).abs()
    miss = ((sigma - target) ** 2).mean(-1) * (top.sum(-1) == 1)
    divergence = _hausdorff_kl(mu - mu.mean(-1, keepdim=True), sigma)
    return _mean(miss + config.beta * divergence, votes.any(-1))


def _attend(p: Params, batch: Batch, config: Config) -> Tensor:
    items, (members, slots, _) = len(batch.votes), p["bias"].shape

    def drop(x: Tensor, rate: float) -> Tensor:
        return x * functional.dropout(x.new_ones(items, x.shape[1]), rate)[batch.owners]

    x = drop(batch.x, config.feature_dropout * min(1, batch.x.shape[1] / 512))
    x = drop(torch.addmm(p["Dense_0"]["bias"], x, p["Dense_0"]["kernel"]).relu(), config.dropout)
    x = torch.bmm(x.unflatten(1, (members, -1)).transpose(0, 1), p["attend"])
    scores, values = x.unflatten(2, (2 * slots, 17)).split([1, 16], -1)
    index = batch.owners[None, :, None, None].expand_as(scores)
    top = scores.new_full((members, items, 2 * slots, 1), -1e30)
    weights = (
        scores - top.scatter_reduce(1, index, scores.detach(), "amax").gather(1, index)
    ).exp()
    belongs = (batch.owners == torch.arange(items, device=x.device)[:, None]).float()
    totals, sums = (
        (belongs @ y.flatten(2)).unflatten(2, y.shape[2:]) for y in (weights, weights * values)
    )
    pooled = (sums / totals).reshape(members, items, slots, 32).transpose(1, 2)
    deep = functional.gelu(pooled @ p["deep_in"], approximate="tanh") @ p["deep_out"]
    return (deep + pooled @ p["linear"]).permute(2, 0, 1, 3) + p["bias"]


def _all_slots_alike(logits: Tensor, votes: Tensor) -> Tensor:
    label, concepts = _label_and_concepts(_cross_entropy(logits, votes[:, None]).mean(1), votes)
    return (label + (votes.shape[1] - 1) * concepts) / votes.shape[1]


def _default_mean(p: Params, batch: Batch, config: Config) -> Tensor:
    members, votes = _attend(p, batch, config), batch.votes
    through = 4 * _task(p["task"], members[:, :, 1:].mean(1).softmax(-1).detach())
    label = members[:, :, :1] + 0.3 * through.detach()[:, None, None]
    alone = _mean(_cross_entropy(through, votes[:, 0]), votes[:, 0].any(-1)) / votes.shape[1]
    return _all_slots_alike(torch.cat([label, members[:, :, 1:]], 2), votes) + alone


def _default_aleatoric(p: Params, batch: Batch, config: Config) -> Tensor:
    outputs, entropy = _attend(p, batch, config), batch.entropy[:, None]
    error = _mean((outputs[..., -1] + 0.3 - entropy) ** 2, entropy >= 0)
    return 4 * error + _all_slots_alike(outputs[..., :-1], batch.votes)


LOSSES = {
    "paper": {"mean": _paper_mean, "aleatoric": _paper_aleatoric, "epistemic": _paper_epistemic},
    "default": {"mean": _default_mean, "aleatoric": _default_aleatoric},
}
