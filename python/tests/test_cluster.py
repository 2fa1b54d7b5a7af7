"""A Python job is steered like any other, here through the client."""

import contextlib
import itertools
import subprocess
from pathlib import Path

import pytest
from support import COORDD, Cluster, Scripts, json_lines, until

import coordd

COUNTING = """
    import itertools, pathlib, sys, time, coordd

    def numbers(split):
        for n in itertools.count(split.position or 0):
            if pathlib.Path("finish").exists():
                return
            time.sleep(0.002)
            yield n, n + 1

    def count(n, state):
        if pathlib.Path("fail").exists():
            raise KeyError("asked to fail")
        coordd.count("seen")
        state["n"] = state.get("n", 0) + 1
        return n, state["n"]

    job = coordd.Job(sys.argv[1], interval=0.05, from_savepoint=sys.argv[2] or None)
    job.source(numbers).key_by(lambda n: n % 10).map(count).write("out", "jsonl")
    job.run()
"""


def test_a_job_is_watched_rescaled_saved_and_restored(scripts: Scripts, cluster: Cluster) -> None:
    client = cluster.client

    def wait_for_output() -> None:
        before = len(json_lines())
        until("more output", lambda: len(json_lines()) > before + 20)

    workers = [scripts.python(COUNTING, "first", ""), scripts.start(*COORDD[:1], "job.py", "first", "")]
    wait_for_output()
    until("both workers", lambda: [(job.name, job.workers) for job in client.jobs()] == [("first", 2)])
    with contextlib.closing(client.watch_checkpoints("first")) as watched:
        one, two = itertools.islice(watched, 2)
    assert one.id < two.id and one.triggered_at < two.triggered_at
    assert two.id < client.checkpoint("first").id <= client.checkpoints("first")[-1].id

    client.rescale("first", {"count": 3})
    wait_for_output()
    assert len({task["worker"] for task in client.show("first")["tasks"] if task["operator"] == "count"}) == 2

    Path("fail").touch()
    until("the failure", lambda: any("asked to fail" in f["cause"] for f in client.show("first")["failures"]))
    Path("fail").unlink()
    shown = subprocess.check_output([*COORDD, "job", "show", "first"], text=True)
    assert 'raise KeyError("asked to fail")' in shown
    wait_for_output()

    assert client.savepoint("first", "copy") > two.id
    client.stop("first", savepoint="saved")
    assert client.wait("first", "stopped").state == "stopped"
    for worker in workers:
        worker.terminate()
        assert worker.wait() == 0
    client.delete("first")
    with pytest.raises(coordd.Error, match="first"):
        client.show("first")

    worker = scripts.python(COUNTING, "second", "saved")
    wait_for_output()
    Path("finish").touch()
    assert worker.result()[0] == 0
    records = sorted(json_lines())
    assert records == [[n, n // 10 + 1] for n in range(len(records))]
    assert {"operator": "count", "name": "seen", "value": len(records)} in client.show("second")["counters"]


def test_a_jobs_name_is_never_taken_for_a_flag() -> None:
    with pytest.raises(coordd.Error):
        coordd.Client("127.0.0.1:1", timeout=0.2).show("--help")
