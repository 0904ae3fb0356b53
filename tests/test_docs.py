import re

import pytest

from experiments import tables


@pytest.mark.parametrize("page", tables.pages(), ids=lambda page: page.name)
def test_tables_match_the_results_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    assert tables.with_tables(text) == text, "Run python -m experiments.tables"
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link


@pytest.mark.parametrize("name", ["core.md", "per-class.md"])
def test_the_examples_run(name):
    blocks = re.findall(
        r"```python\n(.*?)```", (tables.ROOT / "docs" / name).read_text("utf-8"), re.DOTALL
    )
    assert blocks
    exec("\n".join(blocks), {})
