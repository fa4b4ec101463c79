import os

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

for name in list(os.environ):
    if name.startswith("POINTPROOF_") and name != "POINTPROOF_TEST_DATA":
        del os.environ[name]
# Several processes compute at once, and OpenMP threads spin-wait when cores are oversubscribed.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def _temporary_home(tmp_path, monkeypatch):
    monkeypatch.setenv("POINTPROOF_HOME", str(tmp_path / "home"))


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="fail every skipped test, except those that need a GPU"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs an NVIDIA GPU, and is skipped without one")


def is_cuda_missing(item):
    if item.get_closest_marker("cuda") is None:
        return False
    import torch

    return not torch.cuda.is_available()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if is_cuda_missing(item):
            item.add_marker(pytest.mark.skip(reason="no CUDA device is available"))
        if config.pluginmanager.has_plugin("xdist"):
            item.add_marker(pytest.mark.xdist_group(get_xdist_group(item)))


def get_xdist_group(item):
    """Tests that share a running service are assigned to one process."""
    if hasattr(item, "callspec") and "service" in item.callspec.params:
        return item.callspec.params["service"]
    return "web" if item.path.parent.name == "web" else item.path.stem


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and not is_cuda_missing(item):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def chair():
    from pointproof.shapes.example import make_example_chair

    return make_example_chair()


@pytest.fixture(scope="session")
def chair_file(chair, tmp_path_factory):
    from pointproof.shapes.write import write_mesh

    path = tmp_path_factory.mktemp("shapes") / "chair.ply"
    path.write_bytes(write_mesh(chair))
    return path


@pytest.fixture(scope="session")
def furniture(tmp_path_factory):
    """A directory with 6 generated chairs, 6 tables and one unreadable file."""
    from tests.factories import write_test_dataset

    return write_test_dataset(tmp_path_factory.mktemp("data") / "furniture")


@pytest.fixture(scope="session")
def pointnet():
    import pointproof

    return pointproof.load_model("pointnet-modelnet40")
