"""The README's own example, through kill -9 of each process."""

import os
import shutil
import signal
from collections import Counter
from pathlib import Path

from support import ROOT, Cluster, Family, Script, Scripts, example, json_lines, parts, until

import coordd

TEXT = example("README.md", "coordd.Job(")
WORDS = Counter(["to", "be", "or", "not", "to", "be", "that", "is", "the", "question"] * 500)
EXPECTED = sorted((word, n + 1) for word, total in WORDS.items() for n in range(total))


def output() -> list[tuple[str, int]]:
    return sorted((record["word"], record["count"]) for record in json_lines())


def wait_for_progress(worker: Script) -> Family:
    """Wait for two more commits, since the first may be one that was left over from before."""
    before = len(parts())
    until("more output", lambda: len(parts()) >= before + 2 or worker.poll() is not None)
    assert worker.poll() is None and len(output()) < len(EXPECTED), "the job is over, so a kill would prove nothing"
    return Family(worker.pid)


def finish(worker: Script) -> tuple[int, str]:
    """Wait for as long as output keeps coming. On a busy machine the example's many sleeps take minutes."""
    while worker.poll() is None:
        before = len(parts())
        until("more output", lambda before=before: len(parts()) > before or worker.poll() is not None)
    return worker.result()


def test_the_example_is_short_and_runs_from_the_wheel_alone() -> None:
    assert len(TEXT.splitlines()) < 25
    assert shutil.which("go") is None
    assert "COORDD_BIN" not in os.environ
    assert ROOT not in Path(coordd.__file__).parents


def test_standalone_output_is_exact_through_kills(scripts: Scripts) -> None:
    for victim in ("main", "runtime", "spawner"):
        worker = scripts.python(TEXT)
        family = wait_for_progress(worker)
        os.kill(getattr(family, victim), signal.SIGKILL)
        assert worker.wait() != 0
        until(f"all processes to follow the {victim}", family.is_gone)
    assert finish(scripts.python(TEXT)) == (0, "")
    assert output() == EXPECTED
    assert sorted(Path("out").iterdir()) == parts()


def test_output_on_a_cluster_is_exact_through_kills(scripts: Scripts, cluster: Cluster) -> None:
    worker = scripts.python(TEXT)
    wait_for_progress(worker)
    cluster.kill_leader()
    for task in wait_for_progress(worker).tasks:
        os.kill(task, signal.SIGKILL)
    os.kill(wait_for_progress(worker).runtime, signal.SIGKILL)
    assert "the job's runtime was killed by signal 9" in worker.result()[1]

    worker = scripts.python(TEXT)
    wait_for_progress(worker)
    worker.kill()

    assert finish(scripts.python(TEXT))[0] == 0
    assert output() == EXPECTED
    assert not Path("state").exists()
