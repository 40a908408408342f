import pytest

from tuner.datasets.source import open_stream


@pytest.fixture
def read(tmp_path):
    def write_and_open(contents, name="sales.csv", **options):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return open_stream(tmp_path / name, **options)

    return write_and_open
