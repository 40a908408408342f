"""`tuner dashboard` in Chromium. Plots are read from the data that Plotly was given."""

import json
import shlex
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

import tuner
from tests.conftest import ROOT
from tests.support import known_function
from tests.support.dashboard import serve_dashboard
from tests.support.samples import make_sales_table
from tests.support.simulated import optimize_simulated
from tuner.reporting.dashboard.script_patches import MAX_CURVES, MAX_POINTS
from tuner.reporting.importance import IMPORTANCE_NOTE, compute_parameter_importances
from tuner.storage.database import Database
from tuner.storage.studies import find_study

MARKUP = "a`*b*`<img src=x>![c](d)"
expect.set_options(timeout=30_000)


@pytest.fixture(autouse=True)
def no_script_errors(page):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield
    assert errors == []


def wait_for_traces(page, id, condition="true"):
    """Return a plot's traces, once it is drawn and its `plot` meets the condition."""
    find = f"const plot = document.getElementById('{id}');"
    drawn = f"() => {{ {find} return plot?.data?.length && {condition} && plot.data }}"
    return page.wait_for_function(drawn).json_value()


def choose_axes(page, id, x, y):
    card = page.locator(".MuiCard-root", has=page.locator(f"#{id}"))
    for index, name in enumerate((x, y)):
        card.get_by_role("combobox").nth(index).click()
        page.get_by_role("option", name=name, exact=True).click()
        expect(page.get_by_role("listbox")).to_have_count(0)
    return wait_for_traces(page, id, f"JSON.stringify(plot.layout.yaxis.title).includes('{y}')")


def get_cells(contour):
    rows = zip(contour["y"], contour["z"], strict=True)
    pairs = (((x, y), z) for y, row in rows for x, z in zip(contour["x"], row, strict=True))
    return {point: score for point, score in pairs if score is not None}


def load_trials(storage):
    with Database(storage) as database:
        study = find_study(database, "data")
        return (
            study.get_complete_trials(),
            study.trials.counts,
            compute_parameter_importances(study),
        )


def test_plots_handle_pruned_failed_and_conditional_trials(storage, page):
    space = {"params": known_function.SPACE | {"momentum": {"low": 0, "high": 0.5, "step": 0.5}}}
    fails = lambda params: params["epochs"] == 3  # noqa: E731
    known_function.run_synthetic_search(storage, 50, fails=fails, space=space, sampler="random")
    complete, counts, importances = load_trials(storage)
    deep = [trial for trial in complete if "layers_width_2" in trial.point]
    points = [(trial.point["momentum"], trial.point["layers_width_2"]) for trial in deep]
    assert min(counts["PRUNED"], counts["FAIL"], len(complete) - len(deep)) > 0
    assert 0 in dict(points)
    with serve_dashboard(storage) as server:
        page.goto(f"{server.home}/studies/1")
        (bars,) = wait_for_traces(page, "graph-hyperparameter-importances")
        assert dict(zip(bars["y"], bars["x"], strict=True)) == importances
        _, _, history, _, pruned = wait_for_traces(page, "plot-history")
        assert len(pruned["y"]) == counts["PRUNED"]
        scores = {trial.number: trial.score for trial in complete}
        assert dict(zip(history["x"], history["y"], strict=True)) == scores
        assert len(wait_for_traces(page, "graph-intermediate-values")) == 50

        page.get_by_role("link", name="Analytics").click()
        assert sorted(wait_for_traces(page, "plot-slice")[1]["y"]) == sorted(scores.values())
        contour, *_ = choose_axes(page, "graph-contour", "momentum", "layers_width_2")
        best_last = reversed([*zip(points, deep, strict=True)])
        assert get_cells(contour) == {point: trial.score for point, trial in best_last}
        ranks = choose_axes(page, "graph-rank", "momentum", "layers_width_2")[1]
        assert [*zip(ranks["x"], ranks["y"], strict=True)] == points[::-1]
        assert ranks["marker"]["color"] == sorted(ranks["marker"]["color"])
        page.get_by_role("link", name="Note").click()
        expect(page.get_by_text(IMPORTANCE_NOTE)).to_be_visible()


def test_downsamples_large_study_and_clears_deleted_one(sqlite, page):
    known_function.run_synthetic_search(sqlite, MAX_POINTS + 10, sampler="random", prune=False)
    best = load_trials(sqlite)[0][0]
    with serve_dashboard(sqlite) as server:
        page.goto(f"{server.home}/studies/1")
        assert len(wait_for_traces(page, "graph-intermediate-values")) == MAX_CURVES
        page.get_by_role("link", name="Analytics").click()
        contour, markers, _ = wait_for_traces(page, "graph-contour")
        assert len(markers["x"]) == (MAX_POINTS + 10) / 2
        assert max(get_cells(contour).values()) == best.score

        page.get_by_title("Return to the top page").click()
        page.get_by_label("delete study").click()
        page.get_by_role("button", name="Yes").click()
        expect(page.get_by_text("Success to delete")).to_be_visible()
        optimize_simulated(
            make_sales_table(), "gf-nb", trials=6, prune=False, target="churned", storage=sqlite
        )
        page.get_by_role("button", name="Reload").click()
        page.get_by_text("1. data.gf-nb").click()
        (bars,) = wait_for_traces(
            page, "graph-hyperparameter-importances", "!plot.data[0].y.includes('epochs')"
        )
        assert dict(zip(bars["y"], bars["x"], strict=True)) == load_trials(sqlite)[2]
        assert wait_for_traces(page, "plot-history")[2]["x"] == [*range(6)]
        assert (
            "momentum"
            not in page.request.get(server.home.replace("dashboard", "api/studies/1")).text()
        )


def test_renamed_study_keeps_note_and_exports_reports_and_resumes(storage, page, cli):
    options = {"target": "churned", "storage": storage, "prune": False}
    make_sales_table().to_csv("sales.csv", index=False)
    held_out = optimize_simulated("sales.csv", "gf-nb", trials=2, **options).held_out

    def rename(name):
        page.get_by_label("rename study").click()
        page.get_by_label("Study name").fill(name)
        page.get_by_role("button", name="Rename", exact=True).click()

    with serve_dashboard(storage) as server:
        page.goto(server.home)
        rename("  ")
        expect(page.get_by_text("'' cannot name a study")).to_be_visible()
        rename(MARKUP)
        page.get_by_text(f"1. {MARKUP}").click()
        page.get_by_role("link", name="Note").click()
        expect(page.get_by_text(f"Held out: accuracy {held_out:.4f}")).to_be_visible()
        page.get_by_test_id("EditIcon").click()
        editor = page.locator("textarea").first
        editor.fill(editor.input_value() + "\n\nAsk Ann.")
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_text("Success to save")).to_be_visible()

        continued = optimize_simulated("sales.csv", "gf-nb", trials=8, study=MARKUP, **options).best
        assert (continued.name, continued.complete) == (MARKUP, 8)
        page.reload()
        expect(page.get_by_text(f"Held out: accuracy {continued.held_out:.4f}")).to_have_count(1)
        expect(page.get_by_role("cell", name="last label")).to_have_count(1)
        expect(page.get_by_text("Ask Ann.")).to_be_visible()
        assert page.locator("main img").count() == 0
        report, export, run = map(shlex.split, page.inner_text("pre").splitlines())
    assert export[:3] == ["tuner", "export", MARKUP]
    for command in (report, export):
        cli(*command[1:-1], storage)  # The note's address has no password.
    assert cli(*run[1:], "--json").json["searched"] == continued.best_value
    with open("report.html", encoding="utf-8") as file:
        assert f"{continued.held_out:.4f}" in file.read()


def test_released_study_opens_and_fits_viewport(tmp_path, sqlite, page):
    with closing(sqlite3.connect(tmp_path / "studies.db")) as database:
        database.executescript((ROOT / "tests/fixtures/format_1/studies.sql").read_text())
        query = "SELECT value_json FROM trial_user_attributes WHERE key = 'accuracy_along_stream'"
        (numbers,) = database.execute(query).fetchone()
        error = json.dumps("ValueError: " + "and so on " * 50)
        database.execute("INSERT INTO trial_user_attributes VALUES (999, 1, 'error', ?)", [error])
        database.commit()
    result = tuner.show("sales", storage=sqlite).to_dict()
    with serve_dashboard(sqlite) as server:
        page.goto(f"{server.home}/studies/1/trials")
        accuracies = json.loads(numbers)
        expect(page.get_by_text(f"{min(accuracies):.2f}–{max(accuracies):.2f}")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 1400
        page.get_by_role("link", name="Selection").click()
        rows = page.locator("tbody tr")
        expect(rows).to_have_count(result["complete"] + result["pruned"])
        assert rows.first.bounding_box()["height"] < 120
        page.get_by_role("link", name="Note").click()
        expect(page.get_by_text(f"Held out: accuracy {result['held_out']:.4f}")).to_be_visible()
        expect(page.get_by_text("Held fixed: scale = standard.")).to_be_visible()
        assert numbers in page.request.get(server.home.replace("dashboard", "csv/1")).text()
