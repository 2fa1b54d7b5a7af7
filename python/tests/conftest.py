"""scripts/test-python.sh runs these tests against the installed wheel."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from support import Cluster, Scripts


@pytest.fixture(autouse=True)
def own_directory(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Run each test in its own directory, with no setting that could point it at somebody's cluster."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith("COORDD_") and name != "COORDD_BIN":
            monkeypatch.delenv(name)


@pytest.fixture
def scripts() -> Iterator[Scripts]:
    with Scripts() as started:
        yield started


@pytest.fixture
def cluster(scripts: Scripts, monkeypatch: pytest.MonkeyPatch) -> Cluster:
    started = Cluster(scripts)
    monkeypatch.setenv("COORDD_ADDR", started.addr)
    return started


def pytest_sessionfinish(session: pytest.Session) -> None:
    """A test that did not run has proved nothing."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter.stats.get("skipped"):
        reporter.write_line("\nA test was skipped, which counts as a failure.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
