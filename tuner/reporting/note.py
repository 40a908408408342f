"""The summary at the top of a study's dashboard note: held-out score, baselines, next commands.

Users edit the same note. The summary ends in a Markdown comment with a digest of each of its
paragraphs, and an update replaces only the paragraphs whose digests still match.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from tuner.core.text import escape_control_characters
from tuner.reporting.commands import suggest_study_commands
from tuner.reporting.measures import format_score
from tuner.reporting.search_studies import find_search_studies
from tuner.reporting.summaries import build_members_tables, build_scores_table
from tuner.reporting.tables import escape_markdown, render_tables
from tuner.search.results import StudyResult
from tuner.storage.database import Database, DatabaseFailure
from tuner.storage.studies import Study, load_all_studies
from tuner.storage.trial_store import StudyDeleted

_PARAGRAPH_BREAK = "\n\n"
_END_MARKER = "[//]: # (tuner keeps the text above current: {})"
_END_MARKER_PATTERN = re.compile(
    re.escape(_END_MARKER).replace(r"\{\}", "([0-9a-f ]*)") + r"\n{0,2}"
)


def update_note_summary(note: str, study: Study, *remarks: str) -> str:
    """Return `note` headed by a current summary and `remarks`, with the user's text preserved."""
    headline, *paragraphs, rule = _build_summary(study)
    return _prepend_summary([headline, *_name_winner(study), *paragraphs, *remarks, rule], note)


def _name_winner(study: Study) -> list[str]:
    """Return a paragraph if the search has several studies and a complete trial."""
    leader, *others = find_search_studies(study).values()
    if not (others and (best := leader.trials.best)):
        return []
    name = "this study" if leader is study else escape_markdown(leader.name)
    return [
        f"**Best of the search's {1 + len(others)} studies: {name}**, "
        f"with a search score of {format_score(best.score)}."
    ]


def _prepend_summary(paragraphs: list[str], note: str) -> str:
    end = _END_MARKER.format(" ".join(map(_compute_digest, paragraphs)))
    return _PARAGRAPH_BREAK.join([*paragraphs, end, _remove_summary(note)])


@contextmanager
def store_summaries_on_exit(
    database: Database, searched: Sequence[Study], renamed: Sequence[Study]
) -> Iterator[None]:
    """Store the summaries on exit, also after an error, for the stock optuna-dashboard."""
    try:
        yield
    finally:
        database.is_stopping = lambda: True  # The search's result matters more than its notes.
        with suppress(DatabaseFailure):
            ids = {study.id for study in renamed}
            for study in [
                *searched,
                *(s for s in load_all_studies(database).values() if s.id in ids),
            ]:
                with suppress(StudyDeleted):
                    study.update_note(partial(_prepend_summary, _build_summary(study)))


def _remove_summary(note: str) -> str:
    if not (end := _END_MARKER_PATTERN.search(note)):
        return note
    summary_digests, user_paragraphs = end[1].split(), []
    for paragraph in note[: end.start()].removesuffix(_PARAGRAPH_BREAK).split(_PARAGRAPH_BREAK):
        if _compute_digest(paragraph) in summary_digests:
            summary_digests.remove(_compute_digest(paragraph))
        else:
            user_paragraphs.append(paragraph)
    return _PARAGRAPH_BREAK.join([*user_paragraphs, note[end.end() :]])


def _compute_digest(paragraph: str) -> str:
    return hashlib.sha256(paragraph.strip().encode(errors="replace")).hexdigest()[:6]


def _build_summary(study: Study) -> list[str]:
    result = StudyResult.from_study(study)
    if result.best_value is None:
        return ["**No trial is complete yet.**", "---"]
    tables = [
        replace(build_scores_table([result]), title=""),
        *build_members_tables(result.best_params or {}),
    ]
    table = render_tables(tables, "markdown").strip().split(_PARAGRAPH_BREAK)
    # Unlike a fenced code block, an indented one cannot be closed by text in a name.
    commands = "\n".join(
        f"    {escape_control_characters(command)}" for command in suggest_study_commands(study)
    )
    return [_format_headline(result), *table, *(["Next:", commands] if commands else []), "---"]


def _format_headline(result: StudyResult) -> str:
    search = (
        f"Its search score, {format_score(result.best_value)}, is optimistic: "
        "the trial was chosen for it."
    )
    if result.held_out is not None:
        score = f"{escape_markdown(result.metric)} {format_score(result.held_out)}"
        return f"**Held out: {score}**, by trial {result.best_trial}. {search}"
    hint = "" if result.held_out_error else " `tuner run` computes it from the export."
    return f"**Trial {result.best_trial} has no held-out score.**{hint} {search}"
