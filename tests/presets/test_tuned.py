import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import credal_jax as cj
from credal_jax.encoders.features import Ragged
from credal_jax.heads import Inputs
from credal_jax.model import fitting
from credal_jax.presets import base, forecast
from credal_jax.presets.scoring import forward
from credal_jax.training import checkpoints, stages
from credal_jax.training.batches import BatchShape, batch_at, chunks, cut
from tests.properties.test_separation import differs
from tests.support import TUNED, opened


@pytest.fixture
def fit(reviews, tiny_encoder):
    def run(data=reviews, **more):
        return cj.fit(data, "tuned", **{"encoder": tiny_encoder, **TUNED, **more})

    return run


def packed(model, texts):
    tokens = model._contents.encoder.encode(texts).tokens
    shape = BatchShape(256, len(texts), 64)
    (batch,) = cut(tokens.lengths, np.arange(len(texts)), shape)
    return batch, Inputs(*batch_at(next(chunks(tokens, [batch], shape, 1))[0], 0))


def test_it_learns_and_changes_the_layers_but_not_the_embeddings(tuned_model, reviews):
    assert tuned_model.evaluate(reviews, resamples=0)["accuracy"].value > 0.75
    encoder, tuned = (
        tuned_model._contents.encoder,
        tuned_model.params["mean"]["params"]["pretrained"],
    )
    original = encoder.pretrained()["params"]
    assert sorted(tuned) == ["layer_0", "layer_1"]
    assert all(differs(tuned[name], original[name]) for name in tuned)
    assert not differs(encoder.frozen_weights["params"]["words"], original["words"])


def test_a_saved_model_needs_no_encoder_and_a_row_no_neighbours(
    tuned_model, reviews, tmp_path, cache
):
    texts = [*reviews.split("test").texts[:40], "the soup was lovely " * 25]
    together = tuned_model.predict(texts)
    tuned_model.save(tmp_path / "model")
    loaded = cj.load(tmp_path / "model", encoder=tmp_path / "nowhere")
    assert loaded.id == tuned_model.id
    for index in (7, 40):
        (alone,) = loaded.predict([texts[index]])
        for field in ("probabilities", "upper", "epistemic", "aleatoric"):
            assert alone[field] == pytest.approx(together[index][field], abs=2e-3)
    assert len(loaded.predict([])) == 0
    assert len(loaded.select([f"{text} soup" for text in texts], "data", 3)) == 3


def test_the_cache_never_takes_a_tuned_encoder_for_the_original(fit, reviews, tiny_encoder, cache):
    texts = reviews.texts[:50]
    expected = opened(tiny_encoder).encode(texts, "never")
    fit()
    found = opened(tiny_encoder).encode(texts)
    assert (found.mean == expected.mean).all()
    assert (found.tokens.joined() == expected.tokens.joined()).all()


@pytest.mark.slow
def test_the_encoders_gradient_matches_pytorchs(tuned_model, reviews, tiny_encoder):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    import transformers

    texts, contents = reviews.texts[:6], tuned_model._contents
    inputs, encode = packed(tuned_model, texts)[1], contents.preset.apply_layers
    direction = np.random.default_rng(0).normal(size=32).astype(np.float32)

    def loss(weights):
        means = encode({"params": {"pretrained": weights}}, inputs, rngs={}).mean()
        return ((means[:, :32] @ direction) ** 2).sum()  # The inner layer follows the last.

    layers = {k: v for k, v in contents.encoder.pretrained()["params"].items() if "layer" in k}
    ours = jax.jit(jax.grad(loss))(layers)["layer_0"]["query"]["kernel"]
    network = transformers.AutoModel.from_pretrained(tiny_encoder).eval()
    for text in contents.encoder.tokenize(texts):
        states = network(torch.tensor(text.ids)[None]).last_hidden_state
        ((states[0].mean(0) @ torch.tensor(direction)) ** 2).backward()
    theirs = network.transformer.layer[0].attention.q_lin.weight.grad.numpy().T
    assert_allclose(ours, theirs, atol=3e-3 * np.abs(theirs).max())


@pytest.mark.parametrize("score", ["aleatoric", "epistemic"])
def test_no_gradient_of_a_later_group_reaches_the_encoder(tuned_model, reviews, score):
    method, state = tuned_model._contents.preset, tuned_model._contents.state
    inputs = {"tokens": packed(tuned_model, reviews.texts[:6])[1]}

    def total(variables):
        return getattr(forward(method, state._replace(groups=variables), inputs)[0], score).sum()

    gradients = jax.jit(jax.grad(total))(jax.tree.map(np.float32, state.groups))._asdict()
    moved = {name for name, tree in gradients.items() if any(map(np.any, jax.tree.leaves(tree)))}
    assert moved == {score}
    assert "mean" in tuned_model.routing.depends_on(score)


@pytest.mark.parametrize("source", ["entropy", "votes"])
def test_a_target_changes_the_groups_that_declare_it(tuned_model, fit, source, monkeypatch):
    targets_of = fitting.targets_of

    def shuffled(table):
        targets = targets_of(table)
        return targets | {source: np.random.default_rng(0).permutation(targets[source])}

    monkeypatch.setattr(fitting, "targets_of", shuffled)
    other = fit().params
    for group, variables in tuned_model.params.items():
        assert differs(variables, other[group]) == (source in tuned_model.routing.depends_on(group))
    assert "entropy" not in tuned_model.routing.depends_on("mean")


def test_a_fit_that_is_killed_inside_an_epoch_resumes_to_the_same_bits(
    tuned_model, fit, tmp_path, monkeypatch, capsys
):
    save = checkpoints.Checkpoint.save

    def then_die(self, tree):
        save(self, tree)
        if tree.epoch == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(stages, "_STEPS_BETWEEN_SAVES", 10)
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_SAVES", 0)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.Checkpoint, "save", then_die)
        with pytest.raises(KeyboardInterrupt):
            fit(checkpoints=tmp_path)
    assert "should take about" in capsys.readouterr().err
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_SAVES", 1e9)
    assert fit(checkpoints=tmp_path).id == tuned_model.id
    assert "epochs in 2 parts: resumed after 3" in capsys.readouterr().err


def test_small_data_is_calibrated_on_rows_that_the_encoder_has_not_seen(fit):
    """The labels are random, so a model can only memorise them."""
    generator = np.random.default_rng(0)
    rows = [
        {"text": " ".join(generator.choice(list("abcdefghijklmnop"), 8)), "label": "xy"[i % 2]}
        for i in range(120)
    ]
    model = fit(rows, tune_layers=1, precision="bfloat16", min_steps=200, learning_rate=0.02)
    assert list(model.params["mean"]["params"]["pretrained"]) == ["layer_1"]
    assert "layer_0" in model._contents.encoder.frozen_weights["params"]
    with pytest.warns(cj.CredalWarning, match="trained on 120"):
        assert model.evaluate(rows, resamples=0)["accuracy"].value > 0.9
    scores, outcomes, *_ = model._contents.calibration
    assert outcomes.plurality[np.arange(120), 0, scores.choices[:, 0]].mean() < 0.7


def test_what_cannot_be_tuned_is_refused_before_any_work(fit, table, cache, monkeypatch):
    with pytest.raises(cj.CredalError, match="on texts, and this data has features"):
        fit(table)
    with pytest.raises(cj.CredalError, match="has only 2 layers"):
        fit(tune_layers=3)
    with pytest.raises(cj.CredalError, match="only with --preset=tuned"):
        cj.fit(table, tune_layers=1)
    monkeypatch.setattr(forecast, "free_memory", lambda: 10**6)
    with pytest.raises(
        cj.CredalError, match=r"needs about .* 1\.0 MB are free\. Lower --tune_layers"
    ):
        fit()
    assert not list(cache.glob("features*"))


def test_each_preset_has_its_own_encoder_unless_one_is_named(reviews, monkeypatch):
    def tell(config, *_, **__):
        raise LookupError(config.encoder)

    monkeypatch.setattr(base.Encoder, "of", tell)
    with pytest.raises(LookupError, match="all-MiniLM-L6-v2"):
        cj.fit(reviews, "tuned")
    with pytest.raises(LookupError, match="distilbert"):
        cj.fit(reviews, "tuned", encoder=cj.Config().encoder)


def test_packed_batches_are_nearly_full_and_no_text_crosses_a_row():
    generator = np.random.default_rng(0)
    lengths = generator.geometric(1 / 30, 2000).clip(2, 120)
    tokens = Ragged.of([np.full((n, 1), i, np.float32) for i, n in enumerate(lengths)])
    shape = BatchShape.of(lengths, 32, packed=True)
    batches = cut(lengths, generator.permutation(2000), shape)
    assert sorted(np.concatenate(batches)) == list(range(2000))
    assert lengths.sum() > 0.95 * len(batches) * shape.tokens
    inputs, rows = next(chunks(tokens, batches, shape, 16))
    for states, owners, items in zip(inputs.tokens, inputs.owners, rows, strict=True):
        used = owners.ravel() >= 0
        assert (states[used, 0] == items[owners.ravel()[used]]).all()
        assert sum(len(set(row) - {-1}) for row in owners.tolist()) == owners.max() + 1
