"""The report in headless Chromium, from made-up predictions."""

import dataclasses
import json
import re
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn import metrics

import credal_jax as cj
from credal_jax import report
from credal_jax.cli.main import main
from credal_jax.evaluation.metrics import error_at_coverage
from credal_jax.report.clusters import clusters
from credal_jax.report.plots import polygon
from credal_jax.report.style import short_labels
from tests.support import write_lines

MARKUP = "</script><img src=x onerror='document.title=1'><!--"
CLASSES = [MARKUP[:28], "$x_{$ & 文", "plain\x07"]


def made_up(classes, count=120, concepts=(), label=True):
    """Items and their predictions. Every fourth is trusted, and every tenth is wrong."""
    generator, items, rows = np.random.default_rng(0), [], []

    def slot(names, i):
        p = 0.6 * np.eye(len(names))[(i + (i % 10 == 0)) % len(names)]
        p += 0.4 * generator.dirichlet(np.ones(len(names)))
        by_class = {"probabilities": p, "lower": 0.8 * p, "upper": 0.8 * p + 0.2}
        row = {k: dict(zip(names, x.tolist(), strict=True)) for k, x in by_class.items()}
        row |= {"epistemic_by_class": row["lower"], "epistemic": i / count, "aleatoric": p.min()}
        return {names[i % len(names)]: 3, names[(i + 1) % len(names)]: i % 3}, row

    for i in range(count):
        votes, row = slot(classes, i)
        parts = {name: slot(["no", "yes"], i + k) for k, name in enumerate(concepts)}
        item = {"id": f"r{i}", "text": f"{MARKUP} number {i}.", "meta": {"site": CLASSES[i % 2]}}
        items.append(item | {"label": votes if label else None})
        items[-1]["concepts"] = {name: part[0] for name, part in parts.items()}
        row = row if label else {name: row[name] for name in ("epistemic", "aleatoric")}
        action = ("trust", "data", "review", "abstain")[i % 4]
        rows.append(row | {"id": f"r{i}", "action": action, "risk": generator.random()})
        rows[-1]["concepts"] = {name: part[1] for name, part in parts.items()}
    return rows, items


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=[*quiet, "--disable-quic"])


@pytest.fixture
def opened(browser):
    """Opens a file offline, and fails on any error, request or broken picture."""
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.startswith("file:") or faults.append(request))

    def visit(file):
        page.goto(file.as_uri())
        assert page.evaluate("[...document.images].every(x => x.naturalWidth > 100)")
        return page

    yield visit
    assert not faults


def test_the_page_answers_first_and_keeps_text_as_text(opened, tmp_path):
    rows, items = made_up(CLASSES, concepts=["<b>tone</b>"])
    files = [write_lines(tmp_path / f"{n}.jsonl", x) for n, x in (("rows", rows), ("items", items))]
    flags = [f"--report={tmp_path / 'page.html'}", "--by=site", "--resamples=20"]
    assert main(["evaluate", *map(str, files), *flags]) == 0
    page = opened(tmp_path / "page.html")
    assert page.inner_text("h1") == "25% of the items can be automated, with 20% errors among them."
    assert page.locator("img").count() == 9
    assert (page.title(), page.locator("b").count()) == ("What can be automated", 0)

    def cells(section, column):
        return page.locator(f"#{section} tbody td:nth-child({column})").all_text_contents()

    assert sorted(cells("caught", 1)) == sorted(CLASSES)
    assert [cells("caught", k) for k in (3, 4, 5)] == [
        [x] * 3 for x in ("8 (20%)", "30", "2 (5.0%)")
    ]
    assert not re.search(r"\b(nats|rho|ceiling)\b", page.inner_text("body"))
    assert cells("slices", 1) == CLASSES[:2]
    assert [cell[:5] for cell in cells("slices", 5)] == ["0.500", "0.000"]
    assert cells("examples", 2)[1] == f"{MARKUP} number 1."
    page.click("#more")
    assert len(cells("examples", 1)) == 120
    page.click("th >> text=Epistemic >> visible=true")
    assert cells("examples", 1)[:2] == ["r119", "r118"]
    page.select_option("#action", "trust")
    page.check("#wrong")
    assert cells("examples", 1) == ["r100", "r80", "r60", "r40", "r20", "r0"]
    page.fill("#search", "NUMBER 4")
    assert cells("examples", 1) == ["r40"]


@pytest.mark.parametrize("kind", ["binary", "28 classes", "28 concepts", "labels alone"])
def test_other_kinds_of_data(kind, opened, tmp_path):
    many = [f"balance_not_updated_{k}_after_cheque_or_cash_deposit" for k in range(28)]
    concepts = many * (kind == "28 concepts")
    rows, items = made_up(many if kind == "28 classes" else "ab", 84, concepts, not concepts)
    if kind == "labels alone":
        rows = [{"label": "a"}] * len(rows)
    cj.write_report(cj.evaluate(rows, items, resamples=0), tmp_path / "page.html")
    page = opened(tmp_path / "page.html")
    expected = "The model adds nothing" if kind == "labels alone" else "25% of the items"
    assert page.inner_text("h1").startswith(expected)
    assert page.locator("img").count() == {"28 concepts": 6, "labels alone": 2}.get(kind, 8)
    page.click("summary")
    assert "undefined" not in page.inner_text("body")
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.eval_on_selector("#examples .scroll", "x => x.scrollWidth <= x.clientWidth")


def rare_class(answer):
    """Of 300 items, 21 are toxic, and those are never trusted."""
    toxic = np.arange(300) < 21
    items = [{"text": f"Post {i}", "label": "toxic" if x else "ok"} for i, x in enumerate(toxic)]
    actions = np.where(toxic, "review", "trust")
    rows = [{"label": answer(i), "action": action} for i, action in enumerate(actions)]
    return cj.evaluate(rows, items, resamples=0)


def test_a_constant_model_is_called_so_on_the_first_screen(opened, tmp_path):
    result = rare_class(lambda _: "ok")
    cj.write_report(result, tmp_path / "page.html")
    page = opened(tmp_path / "page.html")
    assert page.inner_text("h1") == "The model adds nothing: it always answers “ok”."
    assert page.inner_text("h1") in str(result)
    assert "always answering “ok” would be right on 93%" in page.inner_text("header")
    assert "No item of “toxic” is caught automatically" in page.inner_text("header")
    first = page.locator("#caught tbody tr").first
    assert first.inner_text().split() == ["toxic", "21", "0", "(0%)", "21", "0", "(0%)"]
    assert first.bounding_box()["y"] < page.viewport_size["height"]


@pytest.mark.parametrize(
    ("says_toxic", "warning"),
    [
        (range(100, 110), "adds nothing: it is no better"),
        (range(2), "is not shown to be better"),
        (range(5, 45), None),  # It is less accurate than the constant, and finds most toxic items.
    ],
)
def test_the_comparison_with_the_constant_answer(says_toxic, warning):
    found = rare_class(lambda i: "toxic" if i in says_toxic else "ok")._warning
    assert warning in found if warning else found is None


def test_precision_recall_and_confusion_match_scikit_learn():
    truth, said = np.random.default_rng(0).choice(list("abc"), (2, 200), p=[0.6, 0.3, 0.1])
    items = [{"text": f"Post {i}", "label": label} for i, label in enumerate(truth)]
    result = cj.evaluate([{"label": label} for label in said], items, resamples=0)
    expected = metrics.precision_recall_fscore_support(truth, said, average=None)
    for name, values in zip(("precision", "recall", "f1"), expected, strict=False):
        assert [line[name].value for line in result.classes.values()] == pytest.approx(values)
    assert result["macro_f1"].value == pytest.approx(metrics.f1_score(truth, said, average="macro"))
    counts = [list(row.values()) for row in result.confusion.values()]
    assert counts == metrics.confusion_matrix(truth, said).tolist()


def test_unfamiliar_items_are_clustered_by_theme():
    themes = ["lost parcel delivery"] * 8 + ["crypto wallet transfer"] * 6 + ["usual question"] * 50
    items = [{"text": f"A {theme} n{i}", "label": "ab"[i % 2]} for i, theme in enumerate(themes)]
    rows = [{"label": "a", "action": "data" if i < 14 else "trust"} for i in range(len(items))]
    found = clusters(cj.evaluate(rows, items, resamples=0)._details)
    assert [(c.size, sorted(c.keywords), c.wrong) for c in found] == [
        (8, ["delivery", "lost", "parcel"], 0.5),
        (6, ["crypto", "transfer", "wallet"], 0.5),
    ]
    assert all("parcel" in text for text in found[0].examples)


def test_a_notebook_shows_each_object_and_keeps_text_as_text(
    opened, default_model, table, tmp_path
):
    marked = dataclasses.replace(table.split("test"), ids=[MARKUP] * 300)
    shown = (
        default_model,
        default_model.predict(marked),
        cj.evaluate(*made_up(CLASSES), resamples=0),
    )
    (tmp_path / "cell.html").write_text("".join(x._repr_html_() for x in shown), "utf-8")
    page = opened(tmp_path / "cell.html")
    assert page.locator("img").count() == 0
    for words in (default_model.id, "Predictions for 300 items", MARKUP, "Precision"):
        assert words in page.inner_text("body")


@pytest.mark.slow
def test_a_hundred_thousand_rows_stay_under_ten_megabytes(tmp_path):
    rows, items = made_up("ab", 100)
    light = [{k: row[k] for k in ("action", "epistemic", "aleatoric", "risk")} for row in rows]
    table = cj.read_votes(items).take(np.arange(100_000) % 100)
    result = cj.evaluate([row | {"label": "a"} for row in light] * 1000, table, resamples=0)
    cj.write_report(result, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert len(page.encode()) < 10**7
    embedded = json.loads(re.search(r'"application/json">(.*?)</script>', page)[1])
    shown = np.unique([row[5] for row in embedded], return_counts=True)[1]
    assert (len(shown), np.ptp(shown) <= 1) == (4, True)
    assert f"A sample of {shown.sum():,} items" in page


def test_each_plot_draws_on_the_given_axes():
    result = cj.evaluate(*made_up(CLASSES, concepts=["tone"]), resamples=0)
    for name in report.__all__:
        ax = Figure().subplots()
        assert getattr(report, name)(result, ax=ax) is ax
        assert ax.has_data()
    with pytest.raises(cj.CredalError, match=r"named 'town'\. Their meta has 'site'"):
        cj.evaluate(*made_up("ab"), by="town")


def test_long_names_stay_apart():
    names = [f"balance_not_updated_{x}_after_a_transfer" for x in "ab"] + [
        "card_not_working_abroad"
    ]
    assert short_labels(names, 16) == [
        "balance…transfer (1)",
        "balance…transfer (2)",
        "card_no…g_abroad",
    ]


def test_only_an_earlier_report_is_replaced(tmp_path):
    result, file = rare_class(lambda _: "ok"), tmp_path / "page.html"
    file.write_text("<p>My notes</p>")
    with pytest.raises(cj.CredalError, match="overwrite"):
        cj.write_report(result, file)
    cj.write_report(result, file, overwrite=True)
    cj.write_report(result, file, title="Again")
    assert "<title>Again" in file.read_text("utf-8")


def test_the_plots_geometry():
    rates = error_at_coverage(np.r_[1.0, 2, 2, 3], np.r_[0.0, 1, 0, 1], np.array([0.5, 1]))
    assert rates.tolist() == [0.25, 0.5]
    corners = polygon(np.full(3, 0.2), np.full(3, 0.5))
    assert np.sort(corners).round(9).tolist() == [[0.2, 0.3, 0.5]] * 6
    assert (np.isclose(corners, np.roll(corners, 1, 0)).sum(-1) == 1).all()
