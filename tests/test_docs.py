import re
import shlex

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def run_page(cli, ray, monkeypatch):
    """Run a page's commands and code in their order, and return the code's variables."""
    # Limits the trial timeout, since a slow best trial is run five more times.
    monkeypatch.setattr("tuner.search.budget.DEFAULT_TRIAL_SECONDS", 0.5)

    def run_page(page):
        variables = {}
        for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
            if language == "python":
                exec(block, variables)
            for line in block.splitlines() * (language == "sh"):
                cli(*shlex.split(line)[1:])
        return variables

    return run_page


@pytest.mark.parametrize("page", ["docs/tutorial.md", "tests/fixtures/format_2/tutorial.md"])
def test_tutorial_detects_fraud(run_page, page):
    run_page(ROOT / page)
    outcomes = "outcomes.csv" if page.startswith("docs") else "april.csv"
    scored = pd.read_csv("scored.csv").merge(pd.read_csv(outcomes).dropna())
    assert roc_auc_score(scored["label"] == "fraud", scored["probability_fraud"]) > 0.7


def test_format_1_tutorial_runs(run_page):
    variables = run_page(ROOT / "tests/fixtures/format_1/tutorial.md")
    rows = variables["rows"]
    assert variables["model"].score(rows, rows["label"]) > 0.7


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_resolve(path):
    for file, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / (file or path.name)
        assert target.exists()
        if section:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
