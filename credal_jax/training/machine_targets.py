"""Training targets from a machine's labels, where no person has voted."""

import dataclasses

import numpy as np
import scipy
from jaxtyping import Bool, Float

from credal_jax.encoders.features import Indices
from credal_jax.heads.kernel import KernelRidge
from credal_jax.heads.signals import RowSource

Votes = Float[np.ndarray, "items slots classes"]

_WEIGHTS = (1.0, 0.3, 0.1, 0.03, 0.01)
# Before any person has checked it, each of the machine's classes counts as confirmed this often.
_PRIOR_CHECKS = 2.0
_MOST_TRIED = 6000
_TRIAL = KernelRidge(capacity=1024)


@dataclasses.dataclass(frozen=True, eq=False)
class MachineTargets:
    """People's `votes`, and the `machine`'s shares, which count as `weight` of one vote."""

    votes: Votes
    machine: Votes
    weight: float = 1.0

    def for_fit_on(self, rows: Indices) -> Votes:
        """Returns the votes, with the machine's answers where there are none.

        Each answer becomes what people said of such answers among `rows`, so that the model does
        not learn the machine's leaning. In a slot with no votes at all, it is a whole vote.
        """
        shares = self.votes[rows] / np.maximum(self.votes[rows].sum(-1, keepdims=True), 1e-9)
        confusion = np.einsum("nsj,nsk->sjk", self.machine[rows], shares)
        confusion += _PRIOR_CHECKS * np.eye(shares.shape[-1])
        expected = np.einsum("nsj,sjk->nsk", self.machine, confusion / confusion.sum(-1)[..., None])
        weights = np.where(self.votes.any((0, 2)), self.weight, 1)[:, None]
        filled = np.where(self.votes.any(-1, keepdims=True), self.votes, weights * expected)
        return filled.astype(np.float32)

    def with_best_weight(
        self,
        vectors: RowSource,
        train: Indices,
        held_out: Indices,
        mask: Bool[np.ndarray, "slots classes"],
    ) -> "MachineTargets":
        """Chooses the weight at which kernel regression best predicts people's held-out votes.

        A `held_out` row that also trains is predicted by exact leave-one-out.
        """
        filled = np.asarray(self.machine.any(-1) & ~self.votes.any(-1))
        slots = np.flatnonzero(filled[train].any(0) & self.votes[held_out].any((0, 2)))
        if not slots.size:
            return self
        slot, others = slots[0], np.random.default_rng(0).permutation(np.setdiff1d(train, held_out))
        scored = held_out[self.votes[held_out, slot].any(-1)][: _MOST_TRIED // 2]
        rows = np.r_[scored, others[: _MOST_TRIED - len(scored)]]
        targets = self.for_fit_on(train)[rows, slot][:, mask[slot]]
        totals, x = targets.sum(-1), vectors[rows]
        shares, losses = targets / np.maximum(totals, 1e-9)[:, None], []
        groups = np.where(np.arange(len(rows)) < len(scored), np.arange(len(rows)), -1)
        for weight in _WEIGHTS:
            weights = np.where(filled[rows, slot], weight, np.minimum(totals, 1))
            predicted = _TRIAL.fit(x, shares, groups, weights)[1]
            losses.append(_log_loss(predicted, shares[: len(scored)]))
        return dataclasses.replace(self, weight=_WEIGHTS[int(np.argmin(losses))])


def _log_loss(
    predicted: Float[np.ndarray, "rows classes"], shares: Float[np.ndarray, "rows classes"]
) -> float:
    """Returns the cross-entropy of `softmax(scale * predicted)`, at the best scale."""

    def loss(scale: float) -> float:
        return float(-np.sum(shares * scipy.special.log_softmax(scale * predicted, -1)))

    return float(scipy.optimize.minimize_scalar(loss, bounds=(0, 50)).fun)
