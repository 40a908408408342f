"""Reports of real searches, read in a browser."""

import re
import shlex
import sqlite3
from base64 import b64decode
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.cli.test_stored_formats import old  # noqa: F401
from tests.support import simulated
from tests.support.faulty import write_faulty_space
from tests.support.samples import make_drifting_stream, make_sales_table
from tuner.reporting.importance import IMPORTANCE_NOTE
from tuner.reporting.measures import format_score
from tuner.reporting.report.standings import HeldOutScore

HOSTILE = '</title><img src=x onerror="alert(1)">$^$ {{ 7 * 7 }}' + "w" * 50
PHONE, DESKTOP, A4 = (390, 844), (1280, 720), (673, 1000)
# Of an SVG: its width, its smallest letters, and the texts that reach outside it.
MEASURE_SVG = """svg => {
    const frame = svg.getBoundingClientRect(), texts = [...svg.querySelectorAll('text')];
    const sizes = texts.map(text => parseFloat(getComputedStyle(text).fontSize));
    const cut = texts.filter(text => {
        const box = text.getBoundingClientRect();
        return box.left < frame.left - 2 || box.right > frame.right + 2;
    });
    return [svg.viewBox.baseVal.width, Math.min(...sizes), cut.map(text => text.textContent)];
}"""


def run_with_boosting(job, datasets):
    *_, report = simulated.run_job(job, datasets)
    return report


def open_report(page, size=DESKTOP, media="screen"):
    page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
    page.emulate_media(media=media)
    page.goto(Path("report.html").resolve().as_uri())


def get_captions(page):
    return " ".join(page.locator("figcaption").all_inner_texts())


def get_facts(page):
    return dict(zip(*(page.locator(tag).all_text_contents() for tag in ("dt", "dd")), strict=True))


def check_layout(page, size=PHONE, media="screen"):
    """Nothing reaches past the page or its figure, and figures' letters are at least 11 px."""
    open_report(page, size, media)
    assert page.evaluate("document.documentElement.scrollWidth") == size[0]
    assert page.evaluate("document.querySelector('dl').getBoundingClientRect().bottom") < size[1]
    images = page.evaluate("[...document.images].map(i => [i.currentSrc, i.width, i.naturalWidth])")
    scratch = page.context.browser.new_page()
    for address, shown_width, loaded_width in images:
        scratch.set_content(b64decode(address.partition(",")[2]).decode())
        width, smallest, cut = scratch.locator("svg").evaluate(MEASURE_SVG)
        assert (loaded_width > 0, cut) == (True, [])
        assert smallest * shown_width / width >= (11 if media == "screen" else 10)
    scratch.close()
    assert not re.search(r"(^|\s)[–—](\s|$)", page.inner_text("body"))


def check_reproduces(cli, page, *more):
    """The commands print the headline figure beside the words that the report names."""
    figure = page.inner_text(".headline strong")
    name = re.search(r"headline figure, as “(.*)”", page.inner_text("body"))[1]
    assert page.locator("pre").count()
    for commands in page.locator("pre").all_text_contents():
        for line in commands.replace("\\\n", "").splitlines():
            printed = cli(*shlex.split(line)[1:], *(more if " export " in line else ())).out
        assert re.search(rf"{name}(\s+|\n.*\n.* ){figure}", printed)


@pytest.mark.usefixtures("ray")
def test_reports_table_search_with_markup_in_names(cli, page, monkeypatch):
    monkeypatch.setattr("tuner.evaluation.retrained_baseline.MAX_FIT_COUNT", 1)
    table = make_sales_table(1500).rename(columns={"spend": HOSTILE})
    table["churned"] = table["churned"].replace("yes", HOSTILE)
    table.to_csv("sales.csv", index=False)
    options = {"target": "churned", "positive": HOSTILE, "study": HOSTILE[:60]}
    pool, models = simulated.SimulatedPool(run_with_boosting), ["gf-nb", "sea-nb", "blend"]
    result = simulated.optimize_simulated(
        "sales.csv", models, pool, trials=6, metric="brier", **options
    )
    assert result.best.model == "blend"
    cli("report", HOSTILE[:60])

    problems, requests = [], []
    page.context.set_offline(True)
    page.on("console", lambda message: problems.append(message.text))
    page.on("dialog", problems.append)
    page.on("request", lambda request: requests.append(request.url))
    for size, media in ((PHONE, "screen"), (A4, "print"), (DESKTOP, "screen")):
        check_layout(page, size, media)
    assert problems == []
    assert {url for url in requests if not url.startswith("data:")} == {page.url}

    assert page.inner_text("h1") == HOSTILE[:60]
    assert f"relies most on {HOSTILE}" in page.inner_text("main")
    assert page.inner_text(".headline strong") == f"{result.held_out:.4f}"
    assert f"{result.best_value:.4f}" not in page.inner_text("header")
    summary_text = get_facts(page)
    assert list(summary_text) == [
        "Winner",
        "Other models",
        "Retrained boosting",
        "Naive baselines",
        "Cost",
    ]
    assert re.match(r"blend\. It combines \d+ models \(naive Bayes\)", summary_text["Winner"])
    assert summary_text["Naive baselines"].startswith("It beats")
    assert summary_text["Naive baselines"].endswith("That is beyond chance.")
    assert "not tested" not in page.inner_text("body")
    for expected in (
        "ROC",
        "Precision and recall",
        "Calibration",
        "weights over time",
        IMPORTANCE_NOTE,
    ):
        assert expected in get_captions(page)
    check_reproduces(cli, page)

    baseline = next(study for study in result.studies if study.model == "gf-nb")
    compared = tuner.compare("sales.csv", [result.best.name, baseline.name])
    (pair,) = compared.to_dict()["pairs"]
    margin = (pair["interval"][1] - pair["interval"][0]) / 2
    cells = page.get_by_role("row", name="gf-nb").first.locator("td").all_inner_texts()
    lead = f"{format_score(baseline.held_out - result.held_out, '+')} ±{format_score(margin)}"
    assert cells == [
        "gf-nb",
        f"{baseline.held_out:.4f}",
        lead,
        "yes" if pair["significant"] else "no",
    ]


def test_second_report_reuses_stored_run(cli, page, storage, rows_file):
    result = simulated.optimize_simulated(rows_file, ["nb", "tree"], trials=1, storage=storage)
    assert "Running" in cli("report", "rows", "-o", "first.html", "--storage", storage).err
    assert "Running" not in cli("report", "rows", "--storage", storage).err
    check_layout(page)
    assert page.inner_text(".headline strong") == f"{result.held_out:.4f}"
    assert get_facts(page)["Other models"].endswith(("be chance.", "beyond chance."))
    assert Path("report.html").read_text() == Path("first.html").read_text()


def test_image_report_omits_columns_and_labels_non_winner(cli, page):
    result = simulated.optimize_simulated("mnist-abrupt", ["sea-svm", "gf-nb"], trials=1, rows=1000)
    assert result.best.model == "sea-svm"
    cli("report", "mnist-abrupt.gf-nb")
    check_layout(page)
    assert "gf-nb did not win the search: sea-svm had" in page.inner_text("header")
    assert "Winner" not in get_facts(page)
    assert get_facts(page)["Other models"].startswith("It loses to sea-svm")
    assert "columns matter" not in page.inner_text("main")
    assert "models that vote" not in get_captions(page)
    check_reproduces(cli, page)


def test_headline_is_mean_of_replicates(cli, page, monkeypatch):
    monkeypatch.setattr("tuner.search.confirmation.REPLICATE_LOAD_SECONDS", 0)
    monkeypatch.setattr("tuner.search.confirmation.CONFIRMATION_FRACTION", np.inf)
    result = simulated.optimize_simulated(
        "sea-concepts", "sea-nb", trials=2, rows=1500, set={"ems": 4}
    )
    assert result.best.held_out_replicates == [1, 2, 3]
    cli("report", "sea-concepts")
    check_layout(page)
    assert page.inner_text(".headline strong") == f"{result.held_out:.4f}"
    assert "paired t-test over 3 replicates" in page.inner_text("main")
    assert "models that vote" in get_captions(page)
    check_reproduces(cli, page)


def test_reports_stationary_multiclass_pareto_study(cli, page):
    X, y = make_drifting_stream(2400, n_classes=40)
    np.savez("rows.npz", X=X, y=np.char.add("a class with a long name, number ", y.astype(str)))
    simulated.optimize_simulated("rows.npz", "nb", trials=3, pareto=True)
    cli("report", "rows")
    check_layout(page)
    text = page.inner_text("main")
    assert ("Front" in text, "Along the stream" in text, "ROC curve" in text) == (
        True,
        False,
        False,
    )
    assert "Worst classes" in text
    assert "probability of the predicted class" in get_captions(page)
    check_reproduces(cli, page)


def test_reports_format_1_study(cli, old, page):  # noqa: F811
    cli("report", "sales")
    check_layout(page)
    assert page.inner_text(".headline strong") == "0.9000"
    assert "The search recorded" not in page.inner_text("header")
    check_reproduces(cli, page)


def test_reports_format_1_study_without_encoding(cli, old, page):  # noqa: F811
    with old:
        old.execute("DELETE FROM study_system_attributes")
    cli("report", "sales")
    open_report(page)
    check_reproduces(cli, page)


def test_retuned_external_estimator_shows_previous_winner(cli, page):
    (X, y), space = make_drifting_stream(500), Path("space.toml")
    space.write_text('estimator = "sklearn.naive_bayes.GaussianNB"\n[params]\nbatch_size = 50')
    for n_rows in (400, 500):
        np.savez("rows.npz", X=X[:n_rows], y=y[:n_rows])
        result = simulated.optimize_simulated("rows.npz", "gf-custom", trials=2, space=space)
    cli("report", "rows", "--space", space.rename("SPACE.toml"))
    open_report(page)
    assert "your own GaussianNB" in get_facts(page)["Winner"]
    assert get_facts(page)["Old winner"].startswith("Switching is")
    row = page.get_by_role("row", name="old winner (gf-custom)").inner_text()
    assert f"{result.best.previous_winner.held_out:.4f}" in row
    check_reproduces(cli, page)


def edit_held_out(study, change):
    with closing(sqlite3.connect("storage/studies.db")) as database, database:
        database.execute(
            f"UPDATE study_user_attributes SET value_json = {change} WHERE key = 'held_out' "
            "AND study_id = (SELECT study_id FROM studies WHERE study_name = ?)",
            [study],
        )


def test_notes_better_model_and_changed_score(cli, rows_file):
    result = simulated.optimize_simulated(rows_file, ["nb", "tree"], trials=1)
    (other,) = (study for study in result.studies if study is not result.best)
    edit_held_out(other.name, "json_set(value_json, '$.score', 1.0)")
    edit_held_out(result.best.name, "json_set(value_json, '$.score', 0.5, '$.samples', json('{}'))")
    text = tuner.report("rows").read_text()
    assert f"{other.model} did better on the held-out data. The winner is still" in text
    assert f"<strong>{result.held_out:.4f}</strong>" in text
    assert "The search recorded 0.5000" in text


def test_notes_winner_crash(cli, rows_file, tmp_path):
    def crashing_held_out(job, datasets):
        if simulated.is_confirmation_job(job, 600):
            return simulated.JobReport("failed", error="ValueError: no")
        return simulated.run_real_job(job, datasets)

    space, pool = write_faulty_space(tmp_path), simulated.SimulatedPool(crashing_held_out)
    simulated.optimize_simulated(rows_file, "custom", pool, trials=1, space=space)
    text = tuner.report("rows", space=space).read_text()
    assert "crashed on the held-out data. ValueError: no" in text
    assert "<strong>" not in text


def test_scores_on_different_replicates_are_not_paired():
    actual, other = (
        HeldOutScore(0.9, [0.9, 0.8, 1.0], [1, 2, 3]),
        HeldOutScore(0.7, [0.7, 0.6, 0.8], [2, 3, 4]),
    )
    baseline = actual.compare_with("other", "model", other, "accuracy")
    assert (baseline.improvement, baseline.p_value) == (pytest.approx(0.2), None)
