"""Follows the README and each guide as a reader would, and checks what they leave behind.

The pages run unchanged, but the presets' heads are small, and the hub's cache holds a tiny encoder
under each name. A block is left out only if it opens with a comment that gives the reason.
The pages that compile or start much of their own are in the slow tier.
"""

import contextlib
import csv
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from huggingface_hub import constants

import credal_jax as cj
from credal_jax.baselines import Bench
from credal_jax.cli.main import main
from credal_jax.config import PRESETS
from tests.support import SMALL, TUNED, finish, needs_nnx, start

ROOT = Path(__file__).parents[1]
GUIDES = ROOT / "docs/guides"
ENCODERS = (
    "distilbert/distilbert-base-uncased",
    "sentence-transformers/all-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
)
SMALL_PRESETS = {
    "default": SMALL,
    "external": SMALL,
    "tuned": TUNED | {"epochs": 1, "min_steps": 0},
}
FIRST_STEPS, LATER_STEPS = (ROOT / "docs/index.md").read_text("utf-8").split("\n## 3. ")
CONTINUES = "(../index.md#2-fit-a-model)"
NOT_RUN = re.compile(r"# Not run in the tests[^:\n]*: \w+")

# The guides' error targets suit DistilBERT, and the tiny encoder may be too weak for them.
pytestmark = pytest.mark.filterwarnings("ignore:At most .* cannot be met:credal_jax.CredalWarning")


def blocks(text):
    """Returns the language and the code of each block that is to be run."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert {language for language, _ in found} <= {"python", "sh"}
    return [(language, code) for language, code in found if not NOT_RUN.match(code)]


def read_csv(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def answer(queue, label):
    """Fills in a queue, as the person who labels it would. `label` gives a row's answer."""
    rows = [row | {"label": label(row)} for row in read_csv(queue)]
    assert rows, f"{queue} has nothing to label."
    with open(queue, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def by_keywords(row):
    if row["text"].startswith("My "):
        return "delivery"
    good = re.findall("wonderful|excellent|perfect|superb|lovely|outstanding", row["text"])
    bad = re.findall("awful|terrible|dreadful|horrible|appalling|disgrace", row["text"])
    return ("negative", "neutral", "positive")[np.sign(len(good) - len(bad)) + 1]


@contextlib.contextmanager
def serving(arguments):
    """Runs `credal-jax serve` on a free port, and yields its address."""
    with start("-m", "credal_jax", *arguments, "--port=0") as process:
        try:
            log = []
            for line in process.stderr:
                log.append(line)
                if address := re.search(r"http://127\.0\.0\.1:\d+", line):
                    break
            else:
                pytest.fail("".join(log))
            yield address[0]
        finally:
            process.terminate()
        finish(process)


def run_shell(code, servers, addresses):
    """Runs `credal-jax` and Python scripts in this process, which spares imports and compiling."""
    for line in code.replace("\\\n", "").splitlines():
        match words := shlex.split(line, comments=True):
            case ["pip", "install", target]:  # `.ci/installs` runs it.
                project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
                assert target in [".", *(f".[{x}]" for x in project["optional-dependencies"])]
            case ["make", target]:  # It would install, and run these tests again.
                assert f"\n{target}:" in (ROOT / "Makefile").read_text("utf-8")
            case ["credal-jax", "serve", *_]:
                addresses.append(servers.enter_context(serving(words[1:])))
            case ["curl", url, *rest]:
                own = addresses[-1] + url.split("http://127.0.0.1:8000")[1]
                curl = ["curl", "-q", "--noproxy", "*", "--fail", "--silent", own, *rest]
                print(subprocess.check_output(curl, text=True))
            case ["credal-jax", *arguments]:
                assert main(arguments) == 0, line
                if arguments[0] == "select" and (queue := re.search(r"--out=(\S+\.csv)", line)):
                    answer(queue[1], by_keywords)
                if arguments[0] == "monitor" and "--sample" in line:
                    folder = Path(re.search(r"--out=(\S+)", line)[1])
                    answer(folder / "topics.csv", lambda row: "delivery")
                    answer(folder / "sample.csv", by_keywords)
            case ["python", script, *_]:
                with mock.patch.object(sys, "argv", words[1:]):
                    runpy.run_path(script, run_name="__main__")
            case ["printf", *_]:
                subprocess.run(line, shell=True, check=True)
            case _:
                assert not words, f"The tests cannot run this line: {line}"


def run(text, pytorch=False):
    """Runs a page's blocks in order, and returns the variables that its Python has set."""
    variables, addresses = {"__name__": "example"}, []
    with contextlib.ExitStack() as servers:
        for language, code in blocks(text):
            if language == "sh":
                run_shell(code, servers, addresses)
            elif pytorch or "from transformers" not in code:
                exec(code, variables)
    return variables


def cache_as(name, folder, hub_cache):
    """Puts a model's folder into the hub's cache, as if it had been downloaded."""
    repository, commit = hub_cache / f"models--{name.replace('/', '--')}", "0" * 40
    shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)


@pytest.fixture(scope="module")
def hub_cache(tiny_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    for name in ENCODERS:
        cache_as(name, tiny_encoder, folder)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"HF_HUB_CACHE": str(folder), "HF_HUB_OFFLINE": True}.items():
            patch.setattr(constants, name, value)
            patch.setenv(name, str(value))
        yield folder


@pytest.fixture(scope="module", autouse=True)
def small_settings():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("credal_jax.evaluation.evaluate._RESAMPLED_ITEMS", 0)  # The fewest resamples.
        for name, small in SMALL_PRESETS.items():
            preset = PRESETS[name]
            patch.setitem(PRESETS, name, preset._replace(defaults={**preset.defaults, **small}))
        yield


@pytest.fixture(scope="module")
def after_step_2(hub_cache, tmp_path_factory):
    """The folder that the first two steps of the start page leave."""
    with contextlib.chdir(folder := tmp_path_factory.mktemp("first-steps")):
        run(FIRST_STEPS)
    return folder


@pytest.fixture
def follow(hub_cache, tmp_path, monkeypatch, request):
    """Returns a function that runs a page in the folder that the page says it starts from."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CREDAL_JAX_TOKEN", raising=False)

    def follow_page(page, **options):
        text = (GUIDES / page).read_text("utf-8")
        if CONTINUES in text:
            shutil.copytree(request.getfixturevalue("after_step_2"), ".", dirs_exist_ok=True)
        for example in re.findall(r"\]\((\S+/examples/\w+\.py)\)", text):
            shutil.copy(GUIDES / example, ".")
        return run(text, **options)

    return follow_page


def test_every_guide_has_a_test_here():
    source = Path(__file__).read_text("utf-8")
    assert [page.name for page in GUIDES.iterdir() if f'"{page.name}"' not in source] == []


def test_readme(follow):
    assert follow(ROOT / "README.md")["row"].label in ("negative", "neutral", "positive")
    assert [slot.name for slot in cj.load("reviews-model").slots] == ["label", "food", "service"]
    assert len(read_csv("predictions.csv")) == 200
    assert len(read_csv("queue.csv")) == 100
    assert main(["example", "--out=."]) == 2  # It never replaces a user's file.


def test_start_page(after_step_2, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(after_step_2, tmp_path, dirs_exist_ok=True))
    assert run(LATER_STEPS)["model"].id == cj.load("reviews-model").id
    assert len(read_csv("predictions.csv")) == 200


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:There are only .* training rows")
def test_external(follow):
    page = follow("external.md")
    rows = {"text": page["texts"][:20], "predicted": page["predicted"][:20]}
    ours = [row.label for row in page["model"].predict(rows)]
    assert ours == [max(p, key=p.get) for p in rows["predicted"]]
    assert page["classifier"].score(page["X"], page["y"]) > 0.9


@pytest.mark.slow
# The tiny classifier is random.
@pytest.mark.filterwarnings("ignore:`predicted` never has", "ignore:The model gives every held-out")
def test_external_with_pytorch(follow, hub_cache, tiny_encoder, tmp_path):
    pytest.importorskip("torch").manual_seed(0)
    import transformers as hf

    config = hf.AutoConfig.from_pretrained(tiny_encoder, id2label={0: "NEGATIVE", 1: "POSITIVE"})
    hf.AutoModelForSequenceClassification.from_config(config).save_pretrained("classifier")
    hf.AutoTokenizer.from_pretrained(tiny_encoder).save_pretrained("classifier")
    cache_as("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "classifier", hub_cache)
    page = follow("external.md", pytorch=True)
    rows = {"text": page["texts"][:20], "predicted": page["answers"][:20]}
    ours = [row.label for row in page["wrapped"].predict(rows)]
    assert ours == [answer[0]["label"].lower() for answer in rows["predicted"]]
    assert runpy.run_path("external_pipeline.py")["result"]["accuracy"].n > 0


def test_error_targets(follow):
    follow("error-targets.md")
    promises = [cj.load(name).promises for name in ("checked", "watchful", "current")]
    assert list(map(len, promises)) == [1, 1, 0]


def test_evaluation(follow):
    follow("evaluation.md")
    figures = json.loads(Path("figures.json").read_text("utf-8"))["figures"]
    assert figures["accuracy"]["n"] == len(Path("rows.jsonl").read_text("utf-8").splitlines())


def test_healthy(follow):
    page = follow("healthy.md")
    assert json.loads(Path("week/summary.json").read_text("utf-8"))["drifted"]
    assert "delivery" in page["updated"].slots[0].classes
    assert cj.compare(page["model"], page["updated"], "later.csv")["accuracy"].low > 0
    assert Path("changes.html").is_file()
    assert len(read_csv("queue.csv")) == 50
    assert len(json.loads(Path("tasks.json").read_text("utf-8"))) == 20
    assert "<Choices" in Path("interface.xml").read_text("utf-8")


def test_language_model(follow):
    share = follow("language-model.md")["share"]
    naive = np.mean([row["llm"] == "positive" for row in read_csv("pile.csv")])
    assert share.low < share.value < share.high < naive
    assert [slot.name for slot in cj.load("student").slots] == ["label", "food"]


@pytest.mark.slow
def test_audit(follow):
    follow("audit.md")
    weights = {row["annotator"]: float(row["weight"]) for row in read_csv("audit/annotators.csv")}
    assert weights.pop("guesser") < 0.2
    assert weights == dict.fromkeys("abcd", 1)
    assert cj.load("weighted").config.annotator_weights


@pytest.mark.slow
def test_tasks(follow):
    assert follow("tasks.md")["after"][0].concepts["service"].label == "unknown"
    assert {row["concepts.service.label"] for row in read_csv("after.csv")} == {"unknown"}
    assert read_csv("fixed.csv")[0]["concepts.food.label"] == "negative"
    (row,) = cj.load("ratings").predict(["The soup was superb."])
    assert None not in (row.rating, row.concepts["food"].rating)
    assert row.concepts["service"].rating is None


@pytest.mark.slow
def test_encoders(follow):
    follow("encoders.md")
    assert [cj.load(name).config.tune_layers for name in ("tuned", "tuned-roberta")] == [0, 2]


def test_storage(follow):
    assert follow("storage.md")["model"].id == cj.load("shared-model").id


@pytest.mark.slow
def test_deploy(follow, capsys):
    follow("deploy.md")
    lines = capsys.readouterr().out.splitlines()
    served, exported = (json.loads(line) for line in lines if line.startswith("{"))
    (expected,) = cj.load("model").predict(["Great pasta, but we waited an hour."])
    for row in (served["rows"][0], exported):
        assert row["action"] == expected.action
        assert row["risk"] == pytest.approx(expected.risk, abs=1e-3)


@pytest.mark.slow
def test_per_class(follow):
    np.testing.assert_allclose(follow("per-class.md")["samples"].sum(-1), 1, atol=1e-5)


def test_baselines(follow, table):
    rows = np.arange(len(table) - 300, len(table))
    estimate = follow("baselines.md")["method"](Bench(table), 0, rows)
    right = estimate.probabilities[:, 0].argmax(-1) == table.votes[rows, 0].argmax(-1)
    assert right.mean() > 0.6


@pytest.mark.slow
def test_flax_on_four_devices_with_all_optimisations():
    """Optimisations change the rounding, and the guide asserts equality."""
    needs_nnx()
    code = "\n".join(code for _, code in blocks((GUIDES / "flax.md").read_text("utf-8")))
    assert "assert" in code
    finish(start("-c", code, JAX_DISABLE_MOST_OPTIMIZATIONS=0, XLA_FLAGS="", JAX_NUM_CPU_DEVICES=4))
