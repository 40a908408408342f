"""One table type, rendered for the terminal, CSV, Markdown and LaTeX. All text is escaped."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from numbers import Integral, Real

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table as RichTable
from rich.text import Text

from tuner.core.errors import make_unknown_name_error
from tuner.core.text import escape_control_characters
from tuner.io.parsing.cells import escape_formula

MISSING_CELL = "–"
_NUMBER = re.compile(r"[-+]?(\d[\d,]*\.?\d*|\.\d+)(e[-+]?\d+)?%?", re.IGNORECASE)
_QUANTITY = re.compile(rf"[<>]? ?{_NUMBER.pattern}( .*)?", re.IGNORECASE)
_MINUS = re.compile(r"(?<!\S)-(?=\d)")
_LATEX_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    # After \\ or a rule, a bare [ or * would be read as that command's argument.
    | {"[": "{[}", "]": "{]}", "*": "{*}", "–": "--", "−": "$-$", "×": r"$\times$"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
)


@dataclass(frozen=True)
class Table:
    """Cells are text, numbers or None. A rich console prints a Table as it is.

    >>> print(to_markdown(Table("Runs", ["model", "rows"], [["a|b", 54210]])), end="")
    **Runs**
    <BLANKLINE>
    | model | rows |
    |:--|--:|
    | a\\|b | 54,210 |
    """

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    notes: Sequence[str] = ()

    @classmethod
    def from_text(cls, *lines: str) -> Table:
        """Return a table that consists of notes only."""
        return cls("", [], [], lines)

    @property
    def records(self) -> list[dict[str, object]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    @property
    def header(self) -> list[str]:
        return [escape_control_characters(column) for column in self.columns]

    @property
    def body(self) -> list[list[str]]:
        return [[format_cell(cell) for cell in row] for row in self.rows]

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds quantities, which are right-aligned."""
        body = self.body
        return [
            all(row[i] in ("", MISSING_CELL) or _QUANTITY.fullmatch(row[i]) for row in body)
            for i in range(len(self.columns))
        ]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if self.title:
            yield Text(escape_control_characters(self.title), style="bold")
        for index, panel in enumerate(
            _split_into_panels(self, options.max_width) if self.columns else ()
        ):
            if index:
                yield Text()
            yield panel
        for note in self.notes:
            yield Text(escape_control_characters(note))


def format_cell(cell: object) -> str:
    """Format a cell for display."""
    if cell is None:
        return MISSING_CELL
    if isinstance(cell, bool) or not isinstance(cell, Real):
        return escape_control_characters(cell)
    if isinstance(cell, Integral) or 1e3 <= abs(float(cell)) < 1e12:
        return f"{round(cell):,}"
    return f"{cell:.4g}"


def print_tables(tables: Iterable[Table], console: Console | None = None) -> None:
    """Print to standard output, or to `console`, with a blank line between tables."""
    console = console or Console()
    for index, table in enumerate(tables):
        if index:
            console.print()
        console.print(table)


def render_tables(tables: Iterable[Table], format: str) -> str:
    """Return tables as text in one of FORMATS, with a blank line between them."""
    if format not in FORMATS:
        raise make_unknown_name_error("format", format, FORMATS)
    return "\n".join(map(FORMATS[format], tables))


def to_text(table: Table, width: int | None = None) -> str:
    """Return the terminal's layout without styles, by default as wide as the terminal."""
    text = io.StringIO()
    Console(file=text, width=width, color_system=None, force_jupyter=False).print(table)
    return "".join(line.rstrip() + "\n" for line in text.getvalue().splitlines())


def to_csv(table: Table) -> str:
    """Return the header and rows alone, with numbers in full."""
    text = io.StringIO()
    rows = ([_format_csv_cell(cell) for cell in row] for row in [table.columns, *table.rows])
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def to_markdown(table: Table) -> str:
    def format_row(cells: list[str]) -> str:
        return "| " + " | ".join(map(escape_markdown, cells)) + " |"

    rule = "|" + "".join("--:|" if numeric else ":--|" for numeric in table.numeric)
    blocks = [f"**{escape_markdown(table.title)}**"] if table.title else []
    blocks.append("\n".join([format_row(table.header), rule, *map(format_row, table.body)]))
    blocks += map(escape_markdown, table.notes)
    return "\n\n".join(blocks) + "\n"


def to_latex(table: Table) -> str:
    """Return a float for a document that loads the booktabs package."""

    def format_row(cells: list[str]) -> str:
        return " & ".join(map(_escape_latex, cells)) + r" \\"

    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    lines = [
        r"\begin{table}",
        r"\centering",
        *([rf"\caption{{{_escape_latex(table.title)}}}\smallskip"] if table.title else []),
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        format_row(table.header),
        r"\midrule",
        *map(format_row, table.body),
        r"\bottomrule",
        r"\end{tabular}",
        *(rf"\par\smallskip{{\footnotesize {_escape_latex(note)}\par}}" for note in table.notes),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def to_html(table: Table) -> str:
    numeric = table.numeric

    def format_row(tag: str, cells: list[str]) -> str:
        styles = (f"text-align: {'right' if is_number else 'left'}" for is_number in numeric)
        return (
            "<tr>"
            + "".join(
                f'<{tag} style="{style}">{escape(cell)}</{tag}>'
                for style, cell in zip(styles, cells, strict=True)
            )
            + "</tr>"
        )

    grid = [
        f"<table><caption>{escape(escape_control_characters(table.title))}</caption>",
        f"<thead>{format_row('th', table.header)}</thead><tbody>",
        *(format_row("td", row) for row in table.body),
        "</tbody></table>",
    ]
    notes = [
        f'<p class="note">{escape(escape_control_characters(note))}</p>' for note in table.notes
    ]
    # Notebooks would otherwise set text between dollar signs as a formula.
    opening = '<div class="table tex2jax_ignore mathjax_ignore">'
    return "\n".join([opening, *(grid if table.columns else []), *notes, "</div>"])


FORMATS: dict[str, Callable[[Table], str]] = {
    "table": to_text,
    "csv": to_csv,
    "markdown": to_markdown,
    "latex": to_latex,
}


def _format_csv_cell(cell: object) -> object:
    if cell is None or isinstance(cell, Real):
        return cell
    return escape_formula(escape_control_characters(cell))


def escape_markdown(text: str) -> str:
    # An underscore inside a word starts no emphasis, so `batch_size` stays readable.
    return re.sub(
        r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", escape_control_characters(text)
    )


def _escape_latex(text: str) -> str:
    return _MINUS.sub("−", escape_control_characters(text)).translate(_LATEX_ESCAPES)


def _split_into_panels(table: Table, width: int) -> Iterable[RichTable]:
    """Fit a table to the terminal without cutting a value.

    Text wraps between words. Excess columns go into further panels, which repeat the first.
    """
    header, body, numeric = table.header, table.body, table.numeric
    columns = range(len(header))
    max_widths = [max(cell_len(row[i]) for row in [header, *body]) for i in columns]
    min_widths = []
    for i in columns:
        cells = [row[i] for row in body]
        unbreakable = header[i].split() + (cells if numeric[i] else " ".join(cells).split())
        max_word_width = max(map(cell_len, unbreakable), default=1)
        min_widths.append(
            min(max(max_word_width, 0 if numeric[i] else min(max_widths[i], 20)), width // 2 - 1)
        )

    def get_spare_width(group: list[int], widths: list[int]) -> int:
        return width - sum(widths[i] + 2 for i in group) + 2

    groups = [list(columns[:2])]
    for i in columns[2:]:
        if get_spare_width([*groups[-1], i], min_widths) < 0:
            groups.append([0])
        groups[-1].append(i)

    for group in groups:
        panel = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
        )
        widths = min_widths.copy()
        for i in sorted(group, key=lambda i: max_widths[i] - min_widths[i]):
            widths[i] = min(max_widths[i], widths[i] + get_spare_width(group, widths))
        for i in group:
            panel.add_column(
                Text(header[i]),
                justify="right" if numeric[i] else "left",
                overflow="fold",
                width=max(1, widths[i]),
            )
        for row in body:
            panel.add_row(*(Text(row[i]) for i in group))
        yield panel
