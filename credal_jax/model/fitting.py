"""`fit`: choose the rows, encode them, train the heads, and calibrate."""

import dataclasses
import hashlib
import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import jax
import numpy as np

import credal_jax
from credal_jax import presets
from credal_jax._runtime import hosts
from credal_jax._runtime.atomic import replacing
from credal_jax._runtime.caches import keep_compiled_code
from credal_jax._runtime.progress import progress, say
from credal_jax._runtime.threads import run_in_threads
from credal_jax.auditing.weighting import Weighting
from credal_jax.config import DECIDING, Config
from credal_jax.data.given import as_table
from credal_jax.data.machine_labels import machine_votes, with_machine_labels
from credal_jax.data.names import listed
from credal_jax.data.options import ReadOptions
from credal_jax.data.scales import in_order
from credal_jax.data.table import LABEL, VoteTable, regroup_classes
from credal_jax.decisions.calibrators import CalibrationSet, Outcomes
from credal_jax.decisions.units import Copies, item_hashes, with_units_as_groups
from credal_jax.encoders.features import Indices
from credal_jax.errors import CredalError, warn
from credal_jax.model.calibration import calibrated_policy, critical_classes
from credal_jax.model.contents import Contents, stored_ids
from credal_jax.model.description import summary, weaknesses
from credal_jax.model.model import Model
from credal_jax.presets.base import Encoded, Preset
from credal_jax.presets.cross_fitting import Fitted, cross_fit
from credal_jax.training.loop import TrainData
from credal_jax.training.machine_targets import MachineTargets
from credal_jax.training.scaler import MeanTokens
from credal_jax.training.splits import Splits
from credal_jax.training.stages import Targets, TrainingRun, targets_of

_RELEASE_FILE = "release"


def fit(
    data: object,
    preset: str = "default",
    seed: int = 0,
    *,
    encoder: str | os.PathLike[str] | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    **settings: object,
) -> Model:
    """Trains and calibrates a model. It never reads the test rows.

    Args:
      data: A vote table, a benchmark's name, or anything that `read_votes` takes.
      preset: `"default"`, on a frozen encoder; `"tuned"`, which fine-tunes it and is slower to fit;
        `"external"`, around the probabilities of your own model, which each row brings as
        `predicted`; or `"paper"`, the published method.
      seed: The same data, settings and seed give the same parameters on one machine.
      encoder: The hub id or folder of the encoder, in place of the preset's own. Not used if the
        data has `features`.
      checkpoints: A folder to keep progress in. A killed fit that is run again resumes from it.
      **settings: Any other field of `Config`, such as `coverage=0.95` or `bottleneck="strict"`;
        or `machine_label`, the column of a machine's labels, which train where no person voted.
    Returns:
      The model. For example, `fit("votes.csv", max_error=0.05).predict(["Cold soup."])`.
    """
    (model,) = fit_seeds(data, preset, [seed], encoder=encoder, checkpoints=checkpoints, **settings)
    return model


def fit_seeds(
    data: object,
    preset: str = "default",
    seeds: Iterable[int] = range(5),
    *,
    encoder: str | os.PathLike[str] | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    **settings: object,
) -> list[Model]:
    """Trains the model that `fit` would give for each of `seeds`, in less time.

    The fits share their features and compiled code. On a single device they run in parallel.

    Args:
      data: As for `fit`, like every argument but `seeds`.
      seeds: One random seed for each model.

    Returns:
      The models, in the order of `seeds`.
    """
    if "seed" in settings or not isinstance(seeds, Iterable) or not (seeds := list(seeds)):
        raise CredalError("Give the seeds as a list, such as seeds=[0, 1, 2].")
    if encoder is not None:
        settings["encoder"] = os.fspath(encoder)
    machine = ReadOptions.of(machine_label=settings.pop("machine_label", None))
    configs = [Config.of(preset, seed=seed, **settings) for seed in seeds]
    config, kind = configs[0], presets.BY_NAME[preset]
    keep_compiled_code()

    # Choose the rows. Copies of an item count once, and related items stay in one split.
    every_row = with_machine_labels(as_table(data, machine), machine)
    every_row = _learnable(in_order(_learnable(every_row), config.ordered))
    every_row = with_units_as_groups(in_order(kind.learnable(every_row), config.ordered))
    copies = Copies.of(every_row)
    table = copies.merged(every_row)
    structure = kind.of(config, table)
    critical_classes(structure, config, table.slots)  # A mistyped class should not cost a fit.
    splits = structure.split(table)
    targets_for, job = _targets(every_row, copies, splits, config.annotator_weights)
    hosts.check_same(f"{job} {configs} {checkpoints is None}", "data, settings and version")

    # Encode them, once for all seeds.
    start = structure.encode(config, settings, _as_trained(table, splits), splits)
    views = start.preset.training_data(start.features, splits, config.batch_size)
    if table._machine:
        targets_for = _with_machine_targets(targets_for, table, splits, start.preset, views)
    outcomes = Outcomes.of(start.preset, every_row, copies)
    configs = [dataclasses.replace(each, **start.settings) for each in configs]
    in_turn = len(configs) == 1 or start.pretrained is not None  # An encoder fills the device.

    def train(config: Config) -> Fitted:
        run = TrainingRun(
            config=config,
            data=views,
            targets=targets_for(splits.train),
            rows=splits.train,
            stop=splits.tuning if splits.folds is None else None,
            groups=table.groups,
            checkpoints=_progress_folder(checkpoints, job, config, start) if checkpoints else None,
            show=in_turn,
            pretrained=start.pretrained,
            class_names=start.class_names,
        )
        fitted = cross_fit(start.preset, run, start.features, splits, targets_for)
        advance(1)
        return fitted

    with progress("Fitting seeds", len(configs), show=len(configs) > 1) as advance:
        fits = list(map(train, configs)) if in_turn else run_in_threads(train, configs)
    return [
        _calibrated(config, tuple(settings), fitted, start, table, splits, outcomes)
        for config, fitted in zip(configs, fits, strict=True)
    ]


def _calibrated(
    config: Config,
    given: tuple[str, ...],
    fitted: Fitted,
    start: Encoded,
    table: VoteTable,
    splits: Splits,
    outcomes: Outcomes,
) -> Model:
    """Calibrates trained heads on their held-out scores, and prints the summary of the fit."""
    preset, held_out, hashes = fitted.preset, splits.held_out, item_hashes(table)
    flagged = np.array([bool(start.features.flags[row]) for row in held_out.tolist()])
    outcomes = outcomes._replace(cross_fitted=np.isin(np.arange(len(table)), splits.train))
    rows = CalibrationSet(
        scores=fitted.scores.for_decisions(preset, flagged),
        outcomes=jax.tree.map(operator.itemgetter(held_out), outcomes),
        bounds=preset.bound_samples(fitted.scores, table.take(held_out)),
        assumption=start.assumption,
        sketches=preset.sketches(fitted.state, start.features.take(held_out)),
    ).take(fitted.calibrating)
    notes = (*start.notes, *weaknesses(fitted, _as_trained(table, splits).take(splits.train)))
    encoder = start.encoder
    if encoder and "pooled" not in preset.views:
        encoder = encoder.with_sentence_encoder(None)
    contents = Contents(
        config=config,
        given=given,
        preset=preset,
        state=fitted.state,
        slots=table.slots,
        options=table.options,
        encoder=encoder,
        calibration=rows,
        policy=calibrated_policy(preset, rows, config, table.slots),
        trained_on=np.unique(hashes[splits.train]),
        machine_labelled=np.unique(hashes[~table.annotated.any(-1)]),
        tuned_on=np.unique(hashes[splits.tuning]),
        calibrated_on=np.unique(hashes[splits.calibration]),
        indexed_ids=stored_ids(table, preset.indexed_rows(fitted.state.groups)),
        label_type=table._label_type,
        notes=notes,
    )
    say("\n".join([*(f"note: {note}" for note in notes), *summary(contents)]))
    return Model(contents)


def _learnable(table: VoteTable) -> VoteTable:
    """Returns the rows outside the test split that have votes, with the classes seen in them."""
    if not table.slots:
        raise CredalError("The data has no votes. Name their column with --label or --concepts.")
    table = _answered(table.take(np.array(table.splits) != "test"))
    if not len(table):
        raise CredalError(
            "All rows with votes are test rows, which fit never reads. See --split_column."
        )
    slots, answers = [], table.votes + machine_votes(table)
    for index, slot in enumerate(table.slots):
        seen = tuple(name for k, name in enumerate(slot.classes) if answers[:, index, k].any())
        if len(seen) > 1:
            slots.append(slot if slot.mapping else dataclasses.replace(slot, classes=seen))
            continue
        fault = (
            f"{f'only one class, {listed(seen)},' if seen else 'no votes'} outside the test split"
        )
        if slot.name == LABEL or (index == len(table.slots) - 1 and not slots):
            raise CredalError(
                f"{slot.name} has {fault}, so there is nothing to learn. Add rows of another class."
            )
        warn(f"The concept {slot.name} has {fault}: too few examples to learn, so it is left out.")
    return _answered(regroup_classes(table, slots))


def _answered(table: VoteTable) -> VoteTable:
    """Returns the rows that a person or a machine has labelled."""
    return table.take(np.flatnonzero((table.votes + machine_votes(table)).any((1, 2))))


def _as_trained(table: VoteTable, splits: Splits) -> VoteTable:
    """Returns the table with a machine's labels as whole votes, where no person has voted."""
    if not table._machine:
        return table
    votes = MachineTargets(table.votes, machine_votes(table)).for_fit_on(splits.train)
    return dataclasses.replace(table, votes=votes)


def _with_machine_targets(
    of_people: Callable[[Indices], Targets],
    table: VoteTable,
    splits: Splits,
    preset: Preset,
    views: Mapping[str, TrainData],
) -> Callable[[Indices], Targets]:
    """Adds a machine's labels to the targets, at the weight that the tuning rows choose."""
    data = views[preset.views[0]]
    machine = MachineTargets(table.votes, machine_votes(table)).with_best_weight(
        MeanTokens(data.tokens, data.scaler), splits.train, splits.tuning, preset.class_mask
    )
    weight, alone = float(hosts.from_first(machine.weight)), np.sum(~table.annotated.any(-1))
    say(
        f"{alone:,} rows are only model-labelled. A machine's label trains with the weight "
        f"{weight:g}, where a person's has 1, and never calibrates."
    )

    def targets_for(rows: Indices) -> Targets:
        targets = of_people(rows)
        own = MachineTargets(targets["votes"], machine.machine, weight)
        return {**targets, "votes": own.for_fit_on(rows)}

    return targets_for


def _targets(
    every_row: VoteTable, copies: Copies, splits: Splits, weighted: bool
) -> tuple[Callable[[Indices], Targets], str]:
    """Returns the distinct items' targets for a fit on some of them, and a digest of the data."""
    weighting = Weighting(every_row) if weighted else None
    plain = targets_of(copies.merged(every_row))

    def targets_for(items: Indices) -> Targets:
        if weighting is None:
            return plain
        rows = np.flatnonzero(np.isin(copies.item, items))
        return targets_of(copies.merged(weighting.table(rows)))

    named = credal_jax.__version__, list(every_row.groups), list(every_row.splits)
    digest = hashlib.sha256(json.dumps(named).encode())
    hashes = item_hashes(every_row, exact=True)
    for array in (
        hashes,
        every_row.votes,
        every_row.exact,
        every_row.is_queued,
        machine_votes(every_row),
    ):
        digest.update(array.tobytes())
    if weighting:
        weighting.report(np.flatnonzero(np.isin(copies.item, splits.train)))
        digest.update(weighting.digest().encode())
    return targets_for, digest.hexdigest()


def _progress_folder(
    root: str | os.PathLike[str], job: str, config: Config, start: Encoded
) -> Path:
    """Names a folder by all that decides the parameters, so that it serves this fit alone."""
    settings = {k: x for k, x in vars(config).items() if k not in (*DECIDING, "encoder")}
    encoder = start.encoder and {
        **dataclasses.asdict(start.encoder.spec),
        "name": None,
        "revision": None,
    }
    record = json.dumps([job, settings, encoder, start.preset.record()], sort_keys=True)
    folder = Path(root).expanduser() / hashlib.sha256(record.encode()).hexdigest()[:16]
    if hosts.is_first() and not folder.exists():
        marks = [other / _RELEASE_FILE for other in folder.parent.glob("[0-9a-f]" * 16)]
        if any(not x.exists() or x.read_text() != credal_jax.__version__ for x in marks):
            say(f"{root} has an unfinished fit from another release, so this fit starts afresh.")
        with replacing(folder) as draft:
            draft.mkdir()
            (draft / _RELEASE_FILE).write_text(credal_jax.__version__)
    return folder
