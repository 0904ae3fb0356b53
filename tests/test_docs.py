"""Checks that the docs' tables are current, and that each name and flag in them exists."""

import ast
import contextlib
import functools
import importlib
import inspect
import io
import pkgutil
import re

import pytest

import credal_jax as cj
from credal_jax import baselines, ellipsoid, heads, losses, perclass, posteriors
from credal_jax.cli.main import main
from experiments import tables

each_page = pytest.mark.parametrize(
    "page", tables.pages(), ids=lambda page: str(page.relative_to(tables.ROOT))
)
FLAG = r"(?<![\w#-])--([a-z]\w*)"
FILE_TYPES = ("csv", "html", "json", "jsonl", "md", "onnx", "py", "stablehlo")


@each_page
def test_the_tables_are_current(page):
    assert tables.current(page) == page.read_text("utf-8"), "Run python -m experiments.tables"


@pytest.mark.parametrize("page", ["README.md", "WORKSPACE.md", "CHANGELOG.md"])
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


@pytest.fixture(scope="module")
def objects(default_model, table):
    """What the variables in the docs stand for."""
    predictions = default_model.predict(table.split("test"))
    modules = (ellipsoid, heads, losses, perclass, posteriors)
    return {module.__name__.rpartition(".")[2]: module for module in modules} | {
        "cj": cj,
        "model": default_model,
        "predictions": predictions,
        "row": predictions[0],
        "result": default_model.evaluate(table, resamples=0),
        "promise": default_model.calibrate(max_error=0.3).promises[0],
        "data": table,
        "table": table,
        "bench": baselines.Bench(table),
    }


def unknown_names(text, objects):
    """Returns each attribute, import and keyword of ours that the text uses and the code lacks."""
    unknown = []
    names = re.findall(r"\bcredal_jax(?:\.\w+)+", text)
    for module, imported in re.findall(r"from (credal_jax\S*) import ([\w, ]+)", text):
        names += [f"{module}.{name}" for name in imported.split(", ")]
    for name in names:
        try:
            pkgutil.resolve_name(name)
        except AttributeError:
            unknown.append(name)
    uses = rf"(?<![\w./$-])({'|'.join(objects)})\.(\w+)(\((?:[^()]|\([^()]*\))*\))?"
    for variable, name, arguments in re.findall(uses, text):
        if name in FILE_TYPES:
            continue
        try:
            value = getattr(objects[variable], name)
            if "=" in arguments:
                keywords = ast.parse(f"f{arguments}", mode="eval").body.keywords
                inspect.signature(value).bind_partial(**{k.arg: None for k in keywords if k.arg})
        except (AttributeError, TypeError):
            unknown.append(f"{variable}.{name}{arguments}")
    return unknown


@each_page
def test_each_name_exists(page, objects):
    if page.name == "flax.md":  # Its model is the reader's own.
        objects = {name: value for name, value in objects.items() if name != "model"}
    assert unknown_names(page.read_text("utf-8"), objects) == []


@functools.cache
def help_of(*command):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main([*command, "--help"]) == 0, f"There is no command {command}."
    return output.getvalue()


@functools.cache
def launcher_flags():
    """Reads the launchers' source, since one process cannot import two that share a flag."""
    files = [*tables.ROOT.glob("experiments/**/*.py"), *tables.ROOT.glob("benchmarks/**/*.py")]
    source = "".join(file.read_text("utf-8") for file in files)
    names = re.findall(r'DEFINE_\w+\(\s*"(\w+)"', source)
    return {*names, *(f"no{name}" for name in names)}


def unknown_flags(text):
    """Checks a command's flags against its own help, and any other flag against every command's."""
    text = re.sub(r"\bsrun( --\S+)*", "", text.replace("\\\n", ""))
    unknown = [
        f"{command} --{flag}"
        for command, rest in re.findall(r"credal-jax ([a-z]+)([^`#;\n]*)", text)
        for flag in sorted(
            {*re.findall(FLAG, rest)} - {"help", *re.findall(FLAG, help_of(command))}
        )
    ]
    commands = re.findall(r"^  ([a-z]+)", help_of(), re.MULTILINE)
    known = {"help", "version", *re.findall(FLAG, "".join(map(help_of, commands)))}
    if re.search("experiments|benchmarks", text):
        known |= launcher_flags()
    return unknown + [f"--{flag}" for flag in re.findall(FLAG, text) if flag not in known]


@each_page
def test_each_flag_exists(page):
    assert unknown_flags(page.read_text("utf-8")) == []


def test_a_wrong_name_or_flag_is_found(objects):
    wrong = ["credal_jax.losses.lost", "cj.fat", "row.risky", "model.save('x', over=True)"]
    assert unknown_names(" ".join([*wrong, "row.risk", "model.json"]), objects) == wrong
    text = "`credal-jax fit --seed=1 --port=1`, with `--count` or `--sneed`"
    assert unknown_flags(text) == ["fit --port", "--sneed"]
