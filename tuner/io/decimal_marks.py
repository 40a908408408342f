"""Inferring each column's decimal mark. `1,5` determines it; `1,234` is ambiguous."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from tuner.core.errors import InputError, Option
from tuner.core.text import join_truncated
from tuner.io.parsing.cells import MISSING_TOKENS, quote_text, truncate_text
from tuner.io.raw_table import RawTable
from tuner.io.selection import Selection

_SAMPLED_ROWS = 1_000
_MAX_LISTED_COLUMNS = 10
_SPACES = " '’\u00a0\u202f"  # noqa: RUF001  These may group thousands with either decimal mark.


def _build_amount_pattern(mark: str, group: str) -> str:
    """Return the pattern of a number with these marks, and maybe a currency or a per cent sign."""
    integer_part = rf"\d+|[1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+"
    digits = rf"(({integer_part})([{mark}]\d+)?|[{mark}]\d+)([eE][-+]?\d+)?"
    return rf"^\s*[-+−(]?[$€£¥]?[{_SPACES}]?[-−]?{digits}[{_SPACES}]?[%$€£¥]?[-)]?\s*$"


WITH_DECIMAL_COMMA = re.compile(_build_amount_pattern(",", "."))
_WITH_DECIMAL_POINT = re.compile(_build_amount_pattern(".", ","))
_ENDS_IN_ZERO = re.compile(r"\.\d\d0\D*$")


@dataclass(frozen=True)
class _MarkEvidence:
    """The evidence for each decimal mark in a column's first cells."""

    marks: set[str]  # The decimal marks that some cell proves.
    ambiguous: list[str]  # Cells that are numbers with either mark, but not the same number.
    has_bare_integers: bool
    has_both_marks: bool  # As in 1.234,5, which no list or code looks like.

    @classmethod
    def from_cells(cls, cells: set[str]) -> _MarkEvidence | None:
        """Return None for a column of words."""
        cells = {cell for cell in cells if cell.strip() not in MISSING_TOKENS}
        commas = set(filter(WITH_DECIMAL_COMMA.match, cells))
        points = set(filter(_WITH_DECIMAL_POINT.match, cells))
        if 2 * len(commas | points) < len(cells):
            return None
        marks = {mark for mark, proof in ((",", commas - points), (".", points - commas)) if proof}
        ambiguous = sorted(cell for cell in commas & points if "," in cell or "." in cell)
        has_both_marks = any("," in cell and "." in cell for cell in commas | points)
        return cls(marks, ambiguous, len(ambiguous) < len(commas & points), has_both_marks)

    def is_compatible(self, mark: str) -> bool:
        return not self.marks or mark in self.marks

    @property
    def ambiguous_point_cell(self) -> str | None:
        return next((cell for cell in self.ambiguous if "." in cell), None)

    @property
    def has_point_grouping(self) -> bool:
        """A column with three fixed decimals cannot hold both `987` and `1.230`."""
        return self.has_bare_integers and any(map(_ENDS_IN_ZERO.search, self.ambiguous))


def normalize_decimal_marks(
    blocks: Iterator[pa.RecordBatch],
    table: RawTable,
    selection: Selection,
    verbatim: Collection[str],
    target: str | None,
    detected_marks: dict[str, str],
) -> Iterator[pa.RecordBatch]:
    """Yield the blocks with their numbers rewritten as `1234.5`, where the mark is known.

    Adds those columns' marks to `detected_marks`.
    """
    first_blocks: list[pa.RecordBatch] = []
    while sum(map(len, first_blocks)) < _SAMPLED_ROWS and (block := next(blocks, None)) is not None:
        first_blocks.append(block)
    names = [name for name in selection.filter_columns(table.names) if name not in verbatim]
    texts = {name: _sample_texts(first_blocks, name) for name in names}
    marks: dict[str, str] = {}
    if selection.decimal or any("," in "".join(cells) for cells in texts.values()):
        evidence = {
            name: column_evidence
            for name in names
            if (column_evidence := _MarkEvidence.from_cells(texts[name]))
        }
        if mark := selection.decimal or _infer_table_mark(evidence.values()):
            marks = {name: mark for name, column in evidence.items() if column.is_compatible(mark)}
        else:
            delimiter = selection.delimiter or table.inferred_options.get("delimiter")
            marks = dict.fromkeys(_find_comma_columns(evidence, delimiter == ",", target), ",")
    detected_marks |= marks
    if comma_names := [
        name for name in marks if marks[name] == "," and "," in "".join(texts[name])
    ]:
        listed = join_truncated([*map(truncate_text, comma_names)], _MAX_LISTED_COLUMNS)
        table.notes.append(f"Decimal commas: {listed}")
    for block in chain(first_blocks, blocks):
        if marks:
            columns = {
                name: rewrite_numbers(block[name], marks.get(name)) for name in block.schema.names
            }
            block = pa.record_batch(columns)
        yield block


def match_decimal_marks(texts: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return whether each text is a number with a decimal point, and with a decimal comma."""
    bare = pc.replace_substring_regex(texts, r"^[A-Z]{3}|[A-Z]{3}$|[A-Z]{0,2}\p{Sc}", "")
    return (
        pc.match_substring_regex(bare, _WITH_DECIMAL_POINT.pattern),
        pc.match_substring_regex(bare, WITH_DECIMAL_COMMA.pattern),
    )


def _sample_texts(blocks: list[pa.RecordBatch], name: str) -> set[str]:
    columns = [block[name][:_SAMPLED_ROWS] for block in blocks if block[name].type == pa.string()]
    return set(chain.from_iterable(cells.unique().drop_null().to_pylist() for cells in columns))


def _infer_table_mark(columns: Collection[_MarkEvidence]) -> str | None:
    """Return the mark of a table that groups its thousands, if no column contradicts it."""
    marks = {mark for column in columns for mark in column.marks}
    is_grouped = any(column.has_both_marks for column in columns)
    return marks.pop() if is_grouped and len(marks) == 1 else None


def _find_comma_columns(
    evidence: dict[str, _MarkEvidence], is_csv: bool, target: str | None
) -> list[str]:
    """Return the columns whose decimal mark is a comma."""
    features = {name: column for name, column in evidence.items() if name != target}
    proven = [name for name, column in features.items() if column.marks == {","}]
    has_points = any("." in column.marks for column in features.values())
    unproven = {name: column for name, column in features.items() if not column.marks}
    undecided = {name: column for name, column in unproven.items() if column.ambiguous_point_cell}
    # Among commas and points, a quoted "1,2" is more likely a list than a number.
    if not proven or (is_csv and (has_points or undecided)):
        return []
    for name, column in undecided.items():
        if has_points or not column.has_point_grouping:
            raise InputError(
                t"The decimal mark of column {quote_text(name)} is unclear: in "
                t"{quote_text(column.ambiguous_point_cell)} the point may group thousands, since "
                t"column {quote_text(proven[0])} has commas. Give {Option('decimal', ',')} or "
                t"{Option('decimal', '.')} to settle it."
            )
    if has_points:
        return proven
    # Where cells with commas are quoted anyway, "1,234" is as likely to be a thousand.
    others = [name for name, column in unproven.items() if not (is_csv and column.ambiguous)]
    labels = [target] if target in evidence and evidence[target].marks == {","} else []
    return [*proven, *others, *labels]


def rewrite_numbers(cells: pa.Array, mark: str | None) -> pa.Array:
    """Remove digit grouping and convert `mark` to a point. Other text is unchanged."""
    if mark is None or cells.type not in (pa.string(), pa.large_string()):
        return cells
    pattern, group = (WITH_DECIMAL_COMMA, ".") if mark == "," else (_WITH_DECIMAL_POINT, ",")
    rewritten = pc.replace_substring(pc.replace_substring(cells, group, ""), mark, ".")
    return pc.if_else(pc.match_substring_regex(cells, pattern.pattern), rewritten, cells)
