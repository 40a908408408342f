import csv
import io

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from tuner.core.errors import InputError
from tuner.reporting.tables import Table, format_cell, print_tables, render_tables, to_text


def make_table_of(text):
    return Table(text, [text], [[text]], [text])


@pytest.mark.parametrize(
    ("cell", "text"),
    [(None, "–"), (True, "True"), (np.int64(12345), "12,345"), (0.012345678, "0.01235")],
)
def test_formats_cells(cell, text):
    assert format_cell(cell) == text


def test_terminal_escapes_markup_and_control_characters(capsys):
    print_tables([make_table_of("[/red]:smile:\x1b[2J")])
    assert capsys.readouterr().out.count(r"[/red]:smile:\x1b[2J") == 4


@pytest.mark.parametrize("width", [40, 80])
def test_splits_wide_table_without_truncation(width):
    values = [10**6 + i for i in range(25)]
    text = to_text(Table("", ["名前", *map(str, range(25))], [["row", *values]]), width)
    assert max(map(cell_len, text.splitlines())) <= width
    assert all(f"{value:,}" in text for value in values)


def test_wraps_word_wider_than_terminal():
    assert to_text(Table("", ["a", "b"], [["x" * 200, "y" * 200]]), 80).count("y") == 200


def test_latex_sets_a_minus_but_keeps_a_hyphen():
    assert "gf-nb-2 $-$0.5 to +0.1" in render_tables(
        [make_table_of("gf-nb-2 -0.5 to +0.1")], "latex"
    )


def test_csv_keeps_numbers_and_escapes_formulas():
    row = ["=1+1", " @SUM(A1)", "-2+3", "-0.5", -0.123456789, None, 'a,"b"']
    text = render_tables([Table("Title", list("abcdefg"), [row], ["Note"])], "csv")
    assert list(csv.reader(io.StringIO(text))) == [
        list("abcdefg"),
        ["'=1+1", "' @SUM(A1)", "'-2+3", "-0.5", "-0.123456789", "", 'a,"b"'],
    ]


def test_markdown_round_trips_text():
    text = render_tables([make_table_of("a|b <i> *c* _d_ e_f [g](h) `i` &lt; j")], "markdown")
    html = MarkdownIt().enable("table").render(text)
    assert html.count("a|b &lt;i&gt; *c* _d_ e_f [g](h) `i` &amp;lt; j") == 4


def test_latex_escapes_its_specials():
    text = render_tables([make_table_of(r"[\input{x}] 5% & $_#")], "latex")
    assert text.count(r"{[}\textbackslash{}input\{x\}{]} 5\% \& \$\_\#") == 4
    assert r"\toprule" in text


def test_rejects_unknown_format():
    with pytest.raises(InputError, match="Did you mean 'latex'"):
        render_tables([], "tex")
