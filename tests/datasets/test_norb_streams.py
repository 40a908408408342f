import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tuner.core.errors import Failure, InputError
from tuner.datasets.builtin import norb_files
from tuner.datasets.builtin.catalog import load_builtin_stream
from tuner.datasets.builtin.norb import downsample_images
from tuner.datasets.builtin.norb_files import get_file_name, read_matrix


def encode_matrix(array):
    magic = 0x1E3D4C55 if array.dtype == np.uint8 else 0x1E3D4C54
    sizes = [*array.shape, 1, 1][: max(3, array.ndim)]
    return np.array([magic, array.ndim, *sizes], "<i4").tobytes() + array.tobytes()


def write_dataset(directory, n_rows, side):
    """Write files whose first camera's grey level is 10 × the azimuth's number + the class."""
    rows = np.random.default_rng(0).permutation(n_rows).astype("<i4")
    category, direction = rows % 5, rows // 5 % 18
    info = np.zeros((n_rows, 4), "<i4")
    info[:, 2] = 2 * direction
    images = np.full((n_rows, 2, side, side), 255, np.uint8)
    images[:, 0] = (10 * direction + category)[:, np.newaxis, np.newaxis]
    directory.mkdir(exist_ok=True)
    for part, array in {"dat": images, "cat": category, "info": info}.items():
        (directory / get_file_name(part)).write_bytes(gzip.compress(encode_matrix(array), 1))


def get_groups(stream):
    direction, category = np.divmod(np.rint(stream.X[:, 0] * 255).astype(int), 10)
    assert_array_equal(stream.classes[stream.y], category)
    return direction // 3


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve a small generated set on loopback instead of the real site."""
    site = tmp_path / "site"
    write_dataset(site, 180, side=96)
    http = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.delenv("TUNER_NORB_DIR", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(norb_files, "URL", f"http://127.0.0.1:{http.server_port}/")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    for part in norb_files.SHA256:
        checksum = hashlib.sha256((site / get_file_name(part)).read_bytes()).hexdigest()
        monkeypatch.setitem(norb_files.SHA256, part, checksum)
    yield site
    http.shutdown()
    http.server_close()


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_NORB_DIR", str(tmp_path))
    return tmp_path


def test_files_are_downloaded_once_with_progress_on_stderr(server, capsys):
    stream = load_builtin_stream("norb-abrupt")
    output = capsys.readouterr()
    assert not output.out
    assert "100%" in output.err
    assert_array_equal(get_groups(stream), np.arange(6).repeat(30))
    for file in server.iterdir():
        file.unlink()
    assert_array_equal(load_builtin_stream("norb-abrupt").X, stream.X)


@pytest.mark.parametrize("corrupt", [lambda file: file.unlink(), lambda file: file.write_text("x")])
def test_download_error_names_manual_alternative(server, corrupt):
    corrupt(server / get_file_name("dat"))
    with pytest.raises(Failure, match="set TUNER_NORB_DIR"):
        load_builtin_stream("norb-abrupt")


def test_full_length_drift_schedules(directory):
    write_dataset(directory, 24_300, side=2)
    recurring = load_builtin_stream("norb-recurring")
    sizes = [2025] * 6 + [4050, 2025, 4050, 2025]
    assert_array_equal(get_groups(recurring), np.repeat([0, 1, 2, 0, 3, 1, 4, 2, 5, 3], sizes))
    assert recurring.changes == tuple(np.cumsum(sizes[:-1]))
    assert np.bincount(recurring.y).tolist() == [4860] * 5

    gradual = load_builtin_stream("norb-gradual")
    parts = np.split(get_groups(gradual), gradual.changes)
    assert [(set(part[:1500]), set(part[1500:])) for part in parts[1:]] == [
        ({new - 1, new}, {new}) for new in range(1, 6)
    ]


def test_reads_uncompressed_files_and_rejects_corrupted_ones(directory):
    with pytest.raises(InputError, match="does not hold"):
        load_builtin_stream("norb-abrupt")
    write_dataset(directory, 90, side=4)
    for compressed in list(directory.iterdir()):
        compressed.with_suffix("").write_bytes(gzip.decompress(compressed.read_bytes()))
        compressed.unlink()
    assert len(load_builtin_stream("norb-abrupt")) == 90
    images = (directory / get_file_name("dat")).with_suffix("")
    images.write_bytes(images.read_bytes()[:-1])
    with pytest.raises(InputError, match="not a valid"):
        load_builtin_stream("norb-abrupt")


def test_downsampling_averages_areas():
    images = np.random.default_rng(0).integers(0, 256, (2, 96, 96), dtype=np.uint8)
    means = images.repeat(7, 1).repeat(7, 2).reshape(2, 28, 24, 28, 24).mean(axis=(2, 4))
    assert np.abs(downsample_images(images) - means.reshape(2, -1)).max() <= 0.5


def test_reads_published_files(shared_data):
    directory = shared_data / "smallnorb"
    categories = read_matrix(next(directory.glob("*-cat.mat")))
    poses = read_matrix(next(directory.glob("*-info.mat")))
    assert np.bincount(categories).tolist() == [4860] * 5
    assert np.bincount(poses[:, 2] // 6).tolist() == [4050] * 6
