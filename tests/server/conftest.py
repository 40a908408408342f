import pytest

import tuner
from tests.server.support import FIRST


@pytest.fixture(autouse=True)
def _unset_token(monkeypatch):
    monkeypatch.delenv("TUNER_TOKEN", raising=False)


@pytest.fixture(scope="session")
def orders_model():
    return tuner.run(FIRST, "online-linear", id="order_id").estimator()


@pytest.fixture
def model_path(orders_model, tmp_path):
    orders_model.save(tmp_path / "model.tuner")
    return tmp_path / "model.tuner"


@pytest.fixture
def log_url(tmp_path):
    return f"sqlite:///{tmp_path}/predictions.db"
