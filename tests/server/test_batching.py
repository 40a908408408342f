"""Concurrent requests share a batch, and do not affect each other."""

import asyncio

import pytest
from numpy.testing import assert_allclose

from tests.server.support import LABELS, ROWS, get_probabilities
from tuner import InputError
from tuner.api.serving import open_log
from tuner.server.batching import MAX_PENDING_ROWS, Batcher
from tuner.server.payloads import MAX_ROWS, RequestError
from tuner.server.served_model import ServedModel


@pytest.fixture
def served(orders_model, log_url):
    with open_log(orders_model, log_url) as log:
        yield ServedModel(orders_model, log, None, 0.9)


def run_batcher(request_sizes):
    """Return the request sizes of each batch."""
    batches = []

    async def count_rows(requests):
        batches.append([*map(len, requests)])
        return batches[-1]

    async def submit_all():
        batcher = Batcher(count_rows)
        return await asyncio.gather(*[batcher.submit([{}] * size) for size in request_sizes])

    assert asyncio.run(submit_all()) == request_sizes
    return batches


def test_concurrent_requests_form_bounded_batches():
    assert run_batcher([1, 2, 3, MAX_ROWS, 4]) == [[1, 2, 3], [MAX_ROWS], [4]]
    with pytest.raises(RequestError, match="pending"):
        run_batcher([MAX_ROWS] * (MAX_PENDING_ROWS // MAX_ROWS) + [1])


def test_bad_request_fails_alone_with_its_own_row_number(served):
    bad = [ROWS[3], ROWS[4] | {"total": "many"}]
    first, error, last = served.predict_requests([ROWS[:3], bad, ROWS[5:7]])
    assert (len(first), type(error), len(last)) == (3, InputError, 2)
    assert "row 2, column 'total'" in str(error)
    requests = [LABELS[:4], [LABELS[5] | {"label": 9}], LABELS[2:3]]
    first, error, last = served.record_feedback_requests(requests)
    assert (first, last) == (["matched"] * 3 + ["unknown"], ["duplicate"])
    assert "row 1" in str(error)
    assert served.log.count_rows() == (5, 3)


def test_other_requests_do_not_change_a_decimal_mark(served):
    commas = [row | {"total": "12,5"} for row in ROWS[:20]]
    requests = [commas, [ROWS[20] | {"total": "1.250"}], [ROWS[20] | {"total": 1.25}]]
    _, ambiguous, number = served.predict_requests(requests)
    assert_allclose(get_probabilities(ambiguous), get_probabilities(number), atol=1e-6)
    assert served.log.read_rows(with_inputs=True).inputs["total"].tolist()[-2:] == [12.5, 1.25]


def test_logs_dates_in_the_order_that_their_request_settled(served):
    dates = ["01/02/2025 10:30 +02:00", "13/02/2025", None]
    rows = [row | {"joined": date} for row, date in zip(ROWS, dates, strict=False)]
    served.predict_requests([rows, [ROWS[3] | {"joined": "02/13/2025"}]])
    logged = served.log.read_rows(with_inputs=True).inputs["joined"].tolist()
    midnight = "2025-02-13T00:00:00"
    assert logged == ["2025-02-01T10:30:00+02:00", midnight, None, midnight]
