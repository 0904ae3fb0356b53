"""The default preset: attention heads stacked with a kernel head, less any that adds nothing."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from credal_jax._runtime import hosts
from credal_jax._runtime.progress import say
from credal_jax.config import SENTENCE_ENCODER, Config
from credal_jax.data.table import VoteTable, group_draws
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.features import Features, Indices, Ragged
from credal_jax.heads import Centre, Inputs
from credal_jax.heads.kernel import KernelRidge
from credal_jax.presets.attention import CALIBRATORS, Attention
from credal_jax.presets.base import Encoded, Preset
from credal_jax.presets.concepts import MeanOutput
from credal_jax.presets.outputs import BySlot, Corrections, Groups, HeadOutputs, KernelScores, State
from credal_jax.presets.rescaling import stack_losses
from credal_jax.routing import RoutingTable, Stage
from credal_jax.training.inference import run_network
from credal_jax.training.scaler import Scaler
from credal_jax.training.splits import Splits
from credal_jax.training.stages import TrainingRun, targets_of

KERNEL_ONLY_ROUTING = RoutingTable(
    (
        Stage(("mean",), reads=("votes", "corrections")),
        Stage(("aleatoric",)),
        Stage(("epistemic",), reads=("mean", "votes")),
        *CALIBRATORS,
    )
)

KERNEL = KernelRidge()
_SIMILAR, _ROWS_AT_ONCE = 5, 4096
# A head is kept if it lowers the held-out log loss by this share. The networks cost far more.
_KERNEL_GAIN, _NETWORK_GAIN = 0.005, 0.05
# The kernel head's skill is the share of the constant answer's log loss that it removes. Below the
# weak value the networks are needed. With many classes, high skill means that topics tell them
# apart, and networks add nothing; with few examples of each, so does good skill. Otherwise a trial
# decides.
_WEAK_SKILL, _GOOD_SKILL, _HIGH_SKILL, _MANY_CLASSES, _FEW_EXAMPLES = 0.4, 0.55, 0.75, 10, 30
_FEWEST_FOR_TRIAL, _TRIAL_ROWS = 120, 1600


@dataclasses.dataclass(frozen=True, kw_only=True)
class Default(Attention):
    """The logits are a weighted sum of the attention head's and the kernel head's shares.

    The kernel head reads a sentence encoder's unit vectors if `of_texts`, and else the standardised
    features. A fit may end as `Attention` or as `KernelOnly`, with the one encoder that it needs.
    """

    name: ClassVar[str] = "default"

    of_texts: bool = False

    @property
    def views(self) -> tuple[str, ...]:
        return ("tokens", "pooled")

    def without(self, kind: type[Preset]) -> Preset:
        return kind(**{x.name: getattr(self, x.name) for x in dataclasses.fields(kind)})

    # Choosing the heads.

    def encode(
        self, config: Config, given: Collection[str], table: VoteTable, splits: Splits
    ) -> Encoded:
        """Tries the kernel head first, since the attention heads' encoder may never be needed."""
        if self.strict:  # Its label must follow from the concepts alone.
            return self.without(Attention).encode(config, given, table, splits)
        if table.texts is None:
            start = super().encode(config, given, table, splits)
            alone = self._kernel_suffices(config, table, splits, start, None)
            return start._replace(preset=self.without(KernelOnly)) if alone else start

        preset, own = dataclasses.replace(self, of_texts=True), config
        if "encoder" not in given:
            own = dataclasses.replace(config, encoder=SENTENCE_ENCODER, states="pooled")
        sentence, notes = preset.open_encoder(own, given, table.texts, pairs=own is config)
        features, names = sentence.encode(table.texts), None
        words = [re.sub(r"[_\W]+|(?<=[a-z])(?=[A-Z])", " ", x) for x in table.slots[0].classes]
        if self.has_label and all(re.search(r"[^\W\d]{2}", name) for name in words):
            names = sentence.encode(words, quiet=True, show=False).pooled.joined()
        start = Encoded(preset, sentence, features, sentence.own_settings, notes, class_names=names)

        def main() -> Encoder:
            return sentence if own is config else self.open_encoder(config, given, ())[0]

        if preset._kernel_suffices(config, table, splits, start, main):
            say("The kernel head does as well alone, so no networks are trained.")
            spec = dataclasses.replace(sentence.spec, states="pooled", pair_pooling="")
            return start._replace(
                preset=preset.without(KernelOnly),
                encoder=Encoder(spec, sentence.tokenizer),
                settings={**start.settings, "encoder": own.encoder},
            )
        if own is config:
            return start
        tokens = (encoder := main()).encode(table.texts, quiet=True).tokens
        return start._replace(
            encoder=encoder.with_sentence_encoder(sentence),
            features=dataclasses.replace(features, tokens=tokens),
            settings=encoder.own_settings,
        )

    def _kernel_suffices(
        self, config: Config, table: VoteTable, splits: Splits, start: Encoded, main: PyTree
    ) -> bool:
        """Judges on a sample of the training rows. `main` opens the attention heads' encoder."""
        # Only the networks have a concept bottleneck, and learn where annotators disagree.
        if self.has_bottleneck or self.supervised(targets_of(table), splits.train).any():
            return False
        draws = group_draws([table.groups[i] for i in splits.train], "trial")
        rows = splits.train[np.argsort(draws, kind="stable")[:_TRIAL_ROWS]]
        sample, features = table.take(rows), start.features.take(rows)
        everything, mask = np.arange(len(rows)), self.class_mask
        data = self.training_data(
            features, Splits(everything, rows[:0], rows[:0]), config.batch_size
        )
        run = TrainingRun(config, data, targets_of(sample), everything, None, sample.groups)
        run = dataclasses.replace(run, class_names=start.class_names)
        _, kernel = self.fit_kernel(run, everything)
        counts = np.log(sample.votes.sum(0, keepdims=True) + 1e-9) + 0 * kernel.shares
        constant, alone = (
            stack_losses(logits, shares, sample.votes, mask).sum()
            for logits, shares in ((counts, None), (0 * counts, np.asarray(kernel.shares)))
        )
        skill, classes = hosts.from_first(1 - alone / constant), max(self.classes)
        enough = _GOOD_SKILL if len(splits.train) <= _FEW_EXAMPLES * classes else _HIGH_SKILL
        if skill < _WEAK_SKILL or (skill > enough and classes >= _MANY_CLASSES):
            return bool(skill > enough)
        if len(rows) < _FEWEST_FOR_TRIAL:
            return False
        trained, tried = np.split(
            everything, [np.sum(np.sort(draws)[: len(rows)] < np.sort(draws)[3 * len(rows) // 4])]
        )
        if main:
            tokens = main().encode(sample.contents, quiet=True).tokens
            features = dataclasses.replace(features, tokens=tokens)
        data = self.training_data(features, Splits(trained, rows[:0], rows[:0]), config.batch_size)
        run, lean = dataclasses.replace(run, data=data, rows=trained), self.for_folds
        tokens, scaler = data["tokens"].tokens, data["tokens"].scaler
        logits = run_network(
            lean.networks["mean"], lean.fit_mean(run), scaler, tokens, tried
        ).logits
        shares, votes = np.asarray(self.fit_kernel(run, tried)[1].shares), sample.votes[tried]
        network, alone, both = (
            stack_losses(first, second, votes, mask)
            for first, second in ((logits, None), (0 * logits, shares), (logits, shares))
        )
        behind = np.mean(network - alone) > np.std(network - alone) / np.sqrt(len(tried))
        return bool(hosts.from_first(behind and both.sum() > (1 - _NETWORK_GAIN) * alone.sum()))

    # Training.

    def stack(
        self, run: TrainingRun, groups: Groups, held_out: HeadOutputs, splits: Splits
    ) -> tuple[Preset, Groups, HeadOutputs]:
        """Adds the kernel head, unless the tuning rows show that it adds nothing."""
        variables, kernel = self.fit_kernel(run, splits.held_out)
        tuning = np.isin(splits.held_out, splits.tuning)
        logits, votes = held_out.mean.logits[tuning], run.targets["votes"][splits.tuning]
        before, after = (
            stack_losses(np.asarray(logits), shares, votes, self.class_mask).sum()
            for shares in (None, np.asarray(kernel.shares)[tuning])
        )
        if groups.mean and hosts.from_first(after > (1 - _KERNEL_GAIN) * before):
            return self.without(Attention), groups, held_out
        groups = groups._replace(mean=(groups.mean or {}) | {"kernel": variables})
        return self, groups, held_out._replace(kernel=kernel)

    def fit_kernel(self, run: TrainingRun, scored: Indices) -> tuple[PyTree, KernelScores]:
        """Fits the kernel head, and scores rows with it: those that it saw, without their group."""
        data, votes, mask = run.data["pooled"], run.targets["votes"][run.rows], self.class_mask
        counts = votes.sum(-1, keepdims=True)
        shares = votes / np.maximum(counts, 1e-9)
        # A slot with no votes gets the mean shares, so that one regression serves all slots.
        shares = np.where(counts > 0, shares, shares.sum(0) / np.maximum((counts > 0).sum(0), 1))
        vectors, seen = data.tokens.take(run.rows), np.isin(run.rows, scored)
        groups = np.where(
            seen, np.unique(np.array(run.groups)[run.rows], return_inverse=True)[1], -1
        )
        importance = np.minimum(counts[:, self.primary_slots].max((1, 2)), 1)
        importance = np.where(importance > 0, importance, 1)
        if run.class_names is not None:  # Each is one more example of its class.
            importance = np.r_[importance, np.ones(len(run.class_names))]
            named = np.repeat(shares.mean(0, keepdims=True), len(run.class_names), 0)
            named[:, 0] = np.eye(len(named), mask.shape[1])
            shares, groups = np.r_[shares, named], np.r_[groups, np.full(len(named), -1)]
            vectors = Ragged.of_vectors(np.r_[vectors.joined(), run.class_names])
        variables, *left_out = KERNEL.fit(
            _Vectors(self, vectors, data.scaler), shares[:, mask], groups, importance
        )
        known = np.r_[run.rows, np.full(len(groups) - len(run.rows) + 1, -1)]
        variables = hosts.from_first(
            variables | {"rows": known[variables["rows"]].astype(np.int32)}
        )

        others, found = _Vectors(self, data.tokens.take(scored), data.scaler), []
        for start in range(0, len(scored), _ROWS_AT_ONCE):
            found.append(KERNEL.apply(variables, others[start : start + _ROWS_AT_ONCE])[:2])
        joined: PyTree = map(np.concatenate, zip(*found, strict=True))
        columns, variance = joined
        inside = np.isin(scored, run.rows)
        columns[inside], variance[inside] = left_out
        nearest: PyTree = np.zeros((len(scored), _SIMILAR), np.int32)
        return variables, KernelScores(self._by_slot(columns), variance, nearest)

    # Scoring.

    def apply_heads(self, state: State, inputs: Mapping[str, Inputs]) -> HeadOutputs:
        outputs = super().apply_heads(state, inputs)
        return outputs._replace(kernel=self.apply_kernel(state, inputs["pooled"]))

    def apply_kernel(self, state: State, pooled: Inputs) -> KernelScores | None:
        """Returns None while a fit has not yet added the kernel head."""
        if not (variables := (state.groups.mean or {}).get("kernel")):
            return None
        vectors = self.kernel_vectors(pooled.mean(), state.scalers["pooled"])
        shares, variance, similarity = KERNEL.apply(variables, vectors)
        nearest = jax.lax.top_k(jnp.where(variables["rows"][None] >= 0, similarity, -1), _SIMILAR)
        return KernelScores(self._by_slot(shares), variance, nearest[1])

    def kernel_vectors(
        self, pooled: Float[Array, "items width"], scaler: PyTree
    ) -> Float[Array, "items width"]:
        xp = pooled.__array_namespace__()
        if self.of_texts:
            return pooled / xp.sqrt((pooled**2).sum(-1, keepdims=True) + 1e-12)
        return xp.clip((pooled - scaler.mean[None]) / scaler.scale[None], -1e3, 1e3)

    def _by_slot(
        self, columns: Float[Array, "items columns"]
    ) -> Float[Array, "items slots classes"]:
        places = np.where(
            self.class_mask, self.class_mask.cumsum().reshape(len(self.classes), -1) - 1, 0
        )
        return columns[:, places] * self.class_mask[None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class KernelOnly(Default):
    """The kernel head alone, for single votes. Its variance and shares size the ellipsoids."""

    name: ClassVar[str] = "kernel"

    @property
    def views(self) -> tuple[str, ...]:
        return ("pooled",)

    @property
    def routing(self) -> RoutingTable:
        return KERNEL_ONLY_ROUTING

    for_folds = Preset.for_folds
    join = Preset.join

    def fit(self, run: TrainingRun) -> Groups:
        return Groups(epistemic=self.class_counts(run))

    def apply_heads(self, state: State, inputs: Mapping[str, Inputs]) -> HeadOutputs:
        logits = jnp.zeros((len(inputs["pooled"].lengths), *self.class_mask.shape))
        kernel = self.apply_kernel(state, inputs["pooled"])
        return HeadOutputs(Centre(logits, logits[:, None], logits[:, 0]), kernel=kernel)

    def ambiguity(
        self, state: State, outputs: HeadOutputs, corrections: Corrections, mean: MeanOutput
    ) -> tuple[Float[Array, "items slots classes"], BySlot]:
        """The raw shares are the second opinion, by which the width of the bounds is judged."""
        assert outputs.kernel is not None
        shares = jnp.maximum(outputs.kernel.shares, 1e-6) * self.class_mask[None]
        return shares / shares.sum(-1, keepdims=True), jnp.zeros(corrections.shape)

    def for_risk(
        self, probabilities: Array, auxiliary: Array
    ) -> Float[Array, "items slots classes"]:
        return probabilities

    def indexed_rows(self, groups: Groups) -> Indices:
        rows = groups.mean["kernel"]["rows"]
        return np.asarray(rows[rows >= 0])

    def labelling_vectors(
        self, state: State, features: Features
    ) -> Float[np.ndarray, "items width"]:
        vectors = _Vectors(self, features.pooled, state.scalers["pooled"])[:]
        centred = vectors - state.groups.mean["kernel"]["centre"]
        return np.asarray(centred / np.sqrt(np.sum(centred**2, -1, keepdims=True) + 1e-12))


@dataclasses.dataclass(frozen=True)
class _Vectors:
    """The kernel head's inputs, as an array whose rows are made when they are asked for."""

    preset: Default
    pooled: Ragged
    scaler: Scaler | None

    def __len__(self) -> int:
        return len(self.pooled)

    def __getitem__(self, rows: Indices | slice) -> PyTree:
        return self.preset.kernel_vectors(self.pooled.take(rows).means(), self.scaler)  # type: ignore[arg-type]
