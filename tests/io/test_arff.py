import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.sales import get_labels, join_lines, read_raw_cells
from tuner.core import limits
from tuner.core.errors import InputError
from tuner.datasets.source import open_stream
from tuner.io import arff

HEADER = "@relation r\n@attribute a integer\n@attribute b {x,y}\n@attribute c {1,-1}\n@data\n"


@pytest.mark.parametrize(
    "rows",
    [
        "1.5,x,-1\n0,y,1\n0,x,1",
        "1.5,x,-1,\r\n0,y,1,\r\n0,x,1,\r\n",
        "1.5\tx\t-1.0,{2} % checked\n\n% a comment\n  0 y 1.0\n0, x, 1 {0.5}\n",
        "'1.5',\"x\",'-1' % it's quoted\n0,y,1\n0,x,1\n",
        "{0 1.5, 2 -1}\n{1 y}\n{}\n",
        "{0 1.5,2 -1.0,},{3}\n0,y,1\n{} {2}\n",
    ],
)
def test_reads_row_syntax_variants(read, rows):
    stream = read(HEADER + rows, "s.arff")
    assert (stream.X.to_numpy().tolist(), get_labels(stream)) == (
        [[1.5, "x"], [0, "y"], [0, "x"]],
        [-1, 1, 1],
    )
    assert stream.X["b"].dtype == "category"


def test_reads_attribute_syntax_variants(tmp_path):
    contents = join_lines(
        "@RELATION 'a b: -C 1'",
        "@attribute\t'has real estate'\t{ 'NA' , \"3.1\",",
        "   3.10, '?' } % the kinds",
        "@attribute hot INTEGER [0,9]",
        "@attribute hot{a}",
        r"@attribute 'it\'s' string",
        "@attribute iso date",
        "@attribute day date \"dd MMM yy 'at' hh:mm a\"",
        "@DATA",
        r"3.10,1,a,'a\tb',2024-01-31T10:00:00,'02 Mar 24 at 01:30 PM'",
        "'?',?,?,007,?,?",
    )
    assert read_raw_cells(tmp_path / "a.arff", contents) == {
        "has real estate": ["3.10", "?"],
        "hot": [1, None],
        "hot.1": ["a", None],
        "it's": ["a\tb", "007"],
        "iso": [pd.Timestamp("2024-01-31 10:00"), None],
        "day": [pd.Timestamp("2024-03-02 13:30"), None],
    }


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (HEADER + "1,x,1\n\noops,y,-1\n", "Line 8.*'a' holds 'oops', but is numeric"),
        (HEADER + "1,x,1\n2,z,-1\n", "Line 7.*'z'.*nominal"),
        (HEADER + "1,x,1\n2,,-1\n", "Line 7.*each of the 3 attributes"),
        (HEADER + "1,'x,1\n", "Line 6"),
        (HEADER + "{0 1, 3 1}\n", "indices from 0 to 2"),
        (HEADER + "{0 1, 0 2}\n", "each index once"),
        (HEADER + "{0 1, 2}\n", "index value"),
        (HEADER.replace("integer", "date yyyy-MM") + "2024-13,x,1\n", "no date like yyyy-MM"),
        (HEADER.replace("integer", "relational"), "Line 2.*numeric, string, date"),
        (HEADER, "no rows"),
        ("a,b\n1,2\n", "Line 1 is not valid ARFF"),
    ],
)
def test_rejects_invalid_file_and_names_cause(read, contents, message):
    with pytest.raises(InputError, match=message):
        read(contents, "a.arff")


def test_rejects_oversized_sparse_file_before_parsing(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 20)
    contents = HEADER + "{2 -1}\n{}\n% no row\n" * 6
    assert len(read(contents, "a.arff", rows=10)) == 10
    monkeypatch.delattr(arff, "_TokenizedRows")
    with pytest.raises(InputError, match="at most 10 rows"):
        read(contents, "a.arff")


def quote_like_weka(text):
    if text and text != "?" and not set(text) & set("\n\r\t'\"\\%{}, "):
        return text
    escapes = {"\n": "\\n", "\r": "\\r", "\t": "\\t"} | {c: f"\\{c}" for c in "'\"\\%"}
    return f"'{text.translate(str.maketrans(escapes))}'"


TEXTS = st.text("a1.?é\u00a0", max_size=3) | st.text("a1 ,'\"\\%{}?\n\t", max_size=4)


@settings(max_examples=80)
@given(st.data(), st.lists(TEXTS, min_size=1, max_size=3, unique=True), st.sampled_from(",\t "))
def test_round_trips_weka_quoting(tmp_path_factory, data, nominals, separator):
    numbers = st.just(0.0) | st.floats(allow_nan=False, allow_infinity=False)
    cells = [st.none() | kind for kind in (numbers, st.sampled_from(nominals), TEXTS)]
    rows = data.draw(st.lists(st.tuples(*cells), min_size=1, max_size=4))
    declared = ",".join(map(quote_like_weka, nominals))
    written = ["@attribute a real", f"@attribute b {{{declared}}}", "@attribute c string", "@data"]
    for row in rows:
        words = ["?" if cell is None else quote_like_weka(str(cell)) for cell in row]
        if data.draw(st.booleans()):
            pairs = [f"{i} {words[i]}" for i in range(3) if row[i] != (0, nominals[0], 0)[i]]
            words = ["{" + ",".join(pairs) + "}"]
        written.append(separator.join(words) + data.draw(st.sampled_from(["", ",", ",{2}", " %c"])))
    read = read_raw_cells(tmp_path_factory.getbasetemp() / "a.arff", join_lines(*written))
    assert list(zip(*read.values(), strict=True)) == rows


@settings(max_examples=80)
@given(st.lists(st.tuples(st.integers(0, 110), st.sampled_from([*"{}',%? \n0x", ""])), max_size=3))
def test_corrupted_file_is_read_or_rejected(tmp_path_factory, damage):
    characters = list(HEADER + "1,x,1,{2}\n{0 1.5, 2 -1}\n?,'y',-1\n{1 y}\n")
    for index, character in damage:
        characters[-index] = character
    try:
        columns = read_raw_cells(tmp_path_factory.getbasetemp() / "a.arff", "".join(characters))
    except InputError as error:
        columns = {"ARFF" in str(error): []}
    assert all(columns)


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("many_values_comment", {"a": "float64", "site": "category"}),
        ("numbers_for_nominals", {"a": "float64", "b": "float64"}),
        ("quoted_name", {"a": "float64", "has real estate": "category"}),
        ("repeated_name", {"a": "float64", "hot": "float64"}),
        ("trailing_commas", {"a": "float64", "b": "float64"}),
        ("weights_tabs_comments", {"a": "float64", "b": "float64"}),
    ],
)
def test_reads_weka_and_moa_output(shared_data, name, kinds):
    stream = open_stream(shared_data / "faults" / f"{name}.arff")
    assert (len(stream), len(stream.classes), stream.X.dtypes.to_dict()) == (60, 2, kinds)


@pytest.mark.parametrize(
    ("name", "n_rows", "column", "last_cell"),
    [
        ("liac_issue69", 4, "input2", r"\"mean\""),
        ("scipy_iris", 150, "class", "Iris-virginica"),
        ("scipy_missing", 3, "yap", None),
        ("scipy_quoted_nominal_spaces", 6, "smoker", "no  "),
        ("scipy_test5", 3, "class", "class3"),
        ("scipy_test7", 6, "attr_month", pd.Timestamp("1631-10-01")),
        ("weka_labor", 57, "class", "good"),
    ],
)
def test_published_files(shared_data, name, n_rows, column, last_cell):
    cells = read_raw_cells(shared_data / "arff" / f"{name}.arff")[column]
    assert (len(cells), cells[-1]) == (n_rows, last_cell)


def test_reads_published_sparse_file(shared_data):
    stream = open_stream(shared_data / "arff" / "sklearn_australian_sparse.arff", target="Y")
    assert (stream.X.shape, sorted(stream.classes)) == ((85, 14), [-1, 1])
