"""What a user sees in the terminal, and what becomes of the processes."""

import os
import signal
from pathlib import Path

import pytest
from support import Family, Scripts, lines, until

STUCK = """
    import pathlib, re, subprocess, coordd, coordd.testing

    def stuck(record):
        child = subprocess.Popen(["sleep", "120"])
        pathlib.Path("stuck").touch()
        re.match("(a*)*b", "a" * 100)  # holds the GIL

    job = coordd.Job("stuck")
    job.source(coordd.testing.items([1])).key_by(str).map(lambda record, _: stuck(record)).write("out")
    job.run(standalone="state")
"""

ENDLESS = """
    import itertools, pathlib, time, coordd

    def numbers(split):
        try:
            for n in itertools.count(split.position or 0):
                time.sleep(0.001)
                yield str(n), n + 1
        finally:
            pathlib.Path("closed").touch()

    def noisy(record):
        print("saw", record)
        return record

    job = coordd.Job("endless", interval=3600)
    job.source(numbers).map(noisy).write("out")
    print("before")
    print(job.run(standalone="state"))
"""


@pytest.mark.parametrize("victims", ["main", "runtime", "spawner", "main runtime"])
def test_no_process_outlives_another_even_if_it_is_stuck(scripts: Scripts, victims: str) -> None:
    worker = scripts.python(STUCK)
    until("the function", Path("stuck").exists)
    family = Family(worker.pid)
    for victim in victims.split():
        os.kill(getattr(family, victim), signal.SIGKILL)
    assert worker.wait() != 0
    until("all processes to end", family.is_gone)


def test_a_second_ctrl_c_does_not_wait_for_a_stuck_function(scripts: Scripts) -> None:
    worker = scripts.python(STUCK)
    until("the function", Path("stuck").exists)
    family = Family(worker.pid)
    until("the end", lambda: worker.send_signal(signal.SIGINT) or worker.poll() is not None)
    assert worker.returncode != 0
    until("all processes to end", family.is_gone)


def test_signals_stop_at_a_checkpoint_and_print_disturbs_nothing(scripts: Scripts) -> None:
    def like_a_terminal(family: Family) -> None:
        os.killpg(family.main, signal.SIGINT)

    def like_kill(family: Family) -> None:
        os.kill(family.main, signal.SIGTERM)

    def like_systemd(family: Family) -> None:
        for pid in sorted(family.all - {family.main, family.runtime}) + [family.runtime]:
            os.kill(pid, signal.SIGTERM)

    for interrupt in (like_a_terminal, like_kill, like_systemd):
        done = len(lines())
        worker = scripts.python(ENDLESS, start_new_session=True)
        until("some records", lambda worker=worker, done=done: f"saw {done + 100}\n" in worker.output())
        family = Family(worker.pid)
        interrupt(family)
        code, said = worker.result()
        first, *seen, last = said.splitlines()
        assert (code, first, seen[0], last) == (0, "before", f"saw {done}", "left")
        assert all(line.startswith("saw ") for line in seen)
        assert family.is_gone()
        Path("closed").unlink()
        assert len(lines()) > done and lines() == [str(n) for n in range(len(lines()))]


def test_an_exception_shows_the_users_traceback_and_a_mended_job_goes_on(scripts: Scripts) -> None:
    text = """
        import coordd, coordd.testing

        def invert(n):
            return str(1 / n)

        job = coordd.Job("faulty", max_failures=0)
        job.source(coordd.testing.items([1, 0])).map(invert).write("out")
        job.run(standalone="state")
    """
    code, said = scripts.python(text).result()
    assert code == 1
    cause = said[said.index("coordd.JobFailed") :]
    where = 'in map(invert), at the record 0, in split "all" after the position "1"'
    assert f"{where}:\nTraceback (most recent call last):\n" in cause
    assert 'job.py", line 5, in invert\n    return str(1 / n)' in cause
    assert "ZeroDivisionError" in cause and cause.count('File "') == 1

    assert scripts.python(text.replace("1 / n", "n")).result() == (0, "")
    assert lines() == ["1", "0"]
