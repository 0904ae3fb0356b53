import csv
import importlib
import inspect
import re
import shlex

import pytest

import credal_jax as cj
from credal_jax import config
from credal_jax.cli.main import main
from credal_jax.encoders import encoder
from experiments import tables
from tests.support import SMALL, finish, needs_nnx, quietly, start


@pytest.mark.parametrize(
    "page", tables.pages(), ids=lambda page: str(page.relative_to(tables.ROOT))
)
def test_the_tables_are_current(page):
    assert tables.current(page) == page.read_text("utf-8"), "Run python -m experiments.tables"


@pytest.mark.parametrize("page", ["README.md", "WORKSPACE.md"])
def test_links_lead_somewhere(page):
    """`make docs` checks those within the site."""
    text = (tables.ROOT / page).read_text("utf-8")
    for link, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", text):
        assert (tables.ROOT / link).exists(), link
        if anchor:
            headings = re.findall(
                r"^#+ (.+)", (tables.ROOT / link).read_text("utf-8"), re.MULTILINE
            )
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]


def test_all_that_the_api_reference_shows_has_a_docstring():
    pages = "".join(page.read_text("utf-8") for page in tables.pages())
    modules = map(importlib.import_module, re.findall(r"^::: (.+)", pages, re.MULTILINE))
    shown = {name: getattr(module, name) for module in modules for name in module.__all__}
    assert "fit" in shown
    assert [name for name, value in shown.items() if not inspect.getdoc(value)] == []


def answer(queue):
    """As the person who labels a queue would."""
    with open(queue, newline="", encoding="utf-8-sig") as file:
        rows = [row | {"label": "positive;neutral"} for row in csv.DictReader(file)]
    with open(queue, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def follow(page, commands=True):
    """Runs a page's Python and its `credal-jax` commands in order, and counts them."""
    text, names, count = (tables.ROOT / page).read_text("utf-8"), {"__name__": "example"}, 0
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            quietly(exec, block, names)
            count += 1
            continue
        for words in (shlex.split(line, comments=True) for line in block.splitlines()):
            if commands and words[:1] == ["credal-jax"]:
                assert main(words[1:]) == 0, words
                count += 1
                if "--for=data" in words:
                    answer("queue.csv")
    return count


@pytest.mark.parametrize("page", ["reference/core.md", "guides/per-class.md"])
def test_the_researchers_examples_run(page):
    assert follow(f"docs/{page}")


def test_the_flax_guide_holds_with_all_optimisations():
    """They change the rounding, and the guide asserts equality."""
    needs_nnx()
    text = (tables.ROOT / "docs/guides/flax.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    assert "assert" in code
    finish(start("-c", code, JAX_DISABLE_MOST_OPTIMIZATIONS=0, XLA_FLAGS="", JAX_NUM_CPU_DEVICES=4))


@pytest.fixture
def new_folder(tiny_encoder, tmp_path, monkeypatch):
    """An empty working folder, with small heads and a tiny encoder in place of DistilBERT."""
    locate = encoder.locate
    monkeypatch.setattr(encoder, "locate", lambda *_: locate(tiny_encoder))
    for preset in ("default", "external"):
        monkeypatch.setitem(config.PRESETS, preset, config.Preset(SMALL))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("page", "model"), [("README.md", "reviews-model"), ("docs/guides/votes.md", "better")]
)
def test_the_practitioners_examples_run(page, model, new_folder):
    assert follow(page) > 5
    assert [slot.name for slot in cj.load(model).slots] == ["label", "food", "service"]
    assert len((new_folder / "predictions.csv").read_text("utf-8").splitlines()) == 201
    assert main(["example", "--out=."]) == 2  # It never replaces a user's file.


def test_the_example_with_a_scikit_learn_model_runs(new_folder):
    assert follow("docs/guides/external.md", commands=False)
    assert "can be automated" in (new_folder / "report.html").read_text("utf-8")
