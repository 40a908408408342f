import numpy as np

from tuner.evaluation.comparison.runs import RunMetrics
from tuner.reporting.measures import build_confusion_table, build_run_tables


def test_confusion_matrix_is_sorted_by_label():
    table = build_confusion_table([[5, 1, 0], [2, 7, 0]], [10, 9])
    assert (table.columns, table.rows) == (["class", "9", "10"], [["9", 7, 2], ["10", 1, 5]])


def test_rows_without_a_prediction_get_a_column():
    table = build_confusion_table([[5, 1, 3], [2, 7, 0]], ["a", "b"])
    assert (table.columns[-1], table.rows[0][-1]) == ("(none)", 3)


def test_large_matrix_lists_worst_classes():
    counts = 10 * np.eye(100, 101, dtype=int)
    counts[3, 4], counts[50, 7], counts[50, 8] = 1, 6, 2
    assert build_confusion_table(counts, range(100)).rows == [
        ["50", 18, 8, "7", 6],
        ["3", 11, 1, "4", 1],
    ]


def test_run_formats_each_recovery_outcome():
    predicted = np.repeat([0, 1, 0, 1], [1000, 150, 1850, 1000])
    measured = RunMetrics.from_predictions(np.zeros(4000, int), predicted, "ab", positive=1)
    run = RunMetrics.from_metrics(measured, predicted == 0, [1000, 2000, 3000])
    measures, _, segments, recoveries = build_run_tables(run)
    assert "class b." in measures.notes[0]
    assert [row[-1] for row in segments.rows] == ["1.0000", "0.8500", "1.0000", "0.0000"]
    durations = [row[-1] for row in recoveries.rows]
    assert durations == ["after 150 rows", "no clear drop", "not within 1,000 rows"]
