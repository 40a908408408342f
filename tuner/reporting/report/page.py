"""Rendering of the report's HTML page."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from tuner.core.text import escape_control_characters
from tuner.io.atomic import write_atomically
from tuner.reporting.commands import wrap_command
from tuner.reporting.report import behavior, model, search, standings
from tuner.reporting.report.blocks import Block
from tuner.reporting.report.content import ReportContent
from tuner.reporting.report.summary import Summary, build_summary
from tuner.reporting.tables import to_html


def write_report(content: ReportContent, path: Path) -> None:
    """Write the report to `path` atomically."""
    sections = {"Against the others": standings.build_section(content)}
    if run := content.run:
        sections["Along the stream"] = behavior.build_stream_section(run, content.subject.name)
        sections["Which columns matter"] = behavior.build_columns_section(run)
        errors_heading = behavior.get_presenter(run).errors_heading
        sections[errors_heading] = behavior.build_errors_section(run, content.configuration)
    sections |= {
        "The model": model.build_section(content),
        "The search": search.build_section(content),
    }
    write_page(path, content.title, build_summary(content), sections, content)


def write_page(
    path: Path,
    title: str,
    summary: Summary,
    sections: Mapping[str, Sequence[Block]],
    content: ReportContent | None = None,
) -> None:
    """Write a page to `path` atomically. A search's `content` adds how to reproduce it."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "escape_control_characters": escape_control_characters,
        "to_html": to_html,
        "wrap_command": wrap_command,
    }
    template = files("tuner.reporting.report").joinpath("page.html.jinja").read_text("utf-8")
    page = environment.from_string(template).render(
        title=title, content=content, summary=summary, sections=sections
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
