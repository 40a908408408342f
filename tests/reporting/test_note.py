"""The stored note, as optuna-dashboard's own functions read and write it."""

import shlex
from contextlib import contextmanager

import optuna
import pytest
from optuna_dashboard import get_note, save_note

from tests.support.known_function import run_synthetic_search
from tests.support.samples import make_sales_table
from tests.support.simulated import optimize_simulated
from tuner.reporting.note import update_note_summary
from tuner.storage.database import Database
from tuner.storage.studies import find_study


@contextmanager
def open_optuna_study(storage, name="data.sea-mlp"):
    with Database(storage) as database, database.open_optuna_storage() as studies:
        yield optuna.load_study(study_name=name, storage=studies)


def test_search_updates_summary_and_preserves_user_text(storage):
    first = run_synthetic_search(storage, 1).best
    user_text = "My *long* thoughts. 😀\n\n\n" * 200
    with open_optuna_study(storage) as study:
        assert get_note(study).startswith(f"**Held out: accuracy {first.held_out:.4f}**")
        save_note(study, get_note(study) + user_text)
    second = run_synthetic_search(storage, 12).best
    with open_optuna_study(storage) as study:
        note = get_note(study)
    assert second.held_out > first.held_out
    assert note.startswith(f"**Held out: accuracy {second.held_out:.4f}**")
    assert f"{first.held_out:.4f}**" not in note
    assert f"| last label |  | {second.baselines['last label']:.4f} |" in note
    assert note.endswith(f"after that many rows.{user_text}")
    assert not any(secret in note for secret in ("***", ":pw"))


@pytest.mark.parametrize(
    ("edit", "kept"),
    [
        (lambda note: f"Above\n\n---\n\n{note}", "Above\n\n---"),
        (lambda note: f"Above\n{note}", "Above\n**Held out"),
        (lambda note: note.replace("Next:", "Between\n\nNext:"), "Between"),
        (lambda note: note.replace("Next:", "Next: ask Ann"), "Next: ask Ann"),
        (lambda note: note.replace("\n\n[//]", "\nLast\n[//]"), "Last"),
        (lambda note: "Only mine", "Only mine"),
    ],
)
def test_preserves_user_text_at_any_position(sqlite, edit, kept):
    run_synthetic_search(sqlite, 1)
    with Database(sqlite) as database:
        study = find_study(database, "data")
        summary = update_note_summary("", study)
        note = update_note_summary(edit(summary), study)
        assert note.removeprefix(summary).count(kept) == 1
        assert note.startswith(summary)
        assert note.count("tuner export") == 1
        assert update_note_summary(note, study) == note


def test_superseded_study_commands_use_new_name(sqlite):
    for n_rows in (600, 900):
        optimize_simulated(
            make_sales_table()[:n_rows], "gf-nb", trials=1, target="churned", storage=sqlite
        )
    with open_optuna_study(sqlite, "data@1.gf-nb") as study:
        (line,) = (line for line in get_note(study).splitlines() if "tuner export" in line)
    assert shlex.split(line)[2:] == ["data@1.gf-nb", "-o", "best.toml", "--storage", sqlite]
