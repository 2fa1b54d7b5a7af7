"""Real processes for the tests, and ways to look at them."""

import contextlib
import itertools
import json
import random
import re
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import coordd
import coordd.testing

T = TypeVar("T")

ROOT = Path(__file__).parent.parent.parent
COORDD = [sys.executable, "-m", "coordd"]
PATIENCE = 60  # seconds; it only ends a wait that will never succeed


def until(what: str, condition: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def collect(build: Callable[[coordd.Job], coordd.Stream[Any]], crash_after: int | None = None, **job: Any) -> list[Any]:
    """Return the committed records of the stream that `build` makes."""
    made = coordd.Job("test", **job)
    output = coordd.testing.Collect(f"collected-{len(list(Path().glob('collected-*')))}")
    build(made).sink(output)
    coordd.testing.run(made, crash_after=crash_after)
    return output.records()


def parts(directory: str = "out") -> list[Path]:
    return sorted(Path(directory).glob("part-*"))


def lines(directory: str = "out") -> list[str]:
    return [line for part in parts(directory) for line in part.read_text().splitlines()]


def json_lines(directory: str = "out") -> list[Any]:
    return [json.loads(line) for line in lines(directory)]


def example(page: str, containing: str) -> str:
    """Return the one Python example of a page that has the text."""
    blocks = re.findall(r"^```python\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    (found,) = [block for block in blocks if containing in block]
    return found


def processes() -> dict[int, tuple[int, str]]:
    """Return the parent and the command of each process that is alive."""
    listed = subprocess.check_output(["ps", "-Aww", "-o", "pid=,ppid=,stat=,args="], text=True, errors="replace")
    rows = [line.split(maxsplit=3) for line in listed.splitlines()]
    return {int(row[0]): (int(row[1]), row[3]) for row in rows if len(row) == 4 and not row[2].startswith("Z")}


class Family:
    """The processes of a worker, as they are now."""

    def __init__(self, main: int) -> None:
        table = processes()

        def children(parent: int) -> list[int]:
            return [pid for pid, (ppid, _) in table.items() if ppid == parent]

        self.main = main
        (self.runtime,) = [pid for pid in children(main) if "py-worker" in table[pid][1]]
        (self.spawner,) = [pid for pid in children(main) if pid != self.runtime]
        self.tasks = children(self.spawner)
        self.all = {main, self.runtime, self.spawner, *self.tasks, *itertools.chain(*map(children, self.tasks))}

    def is_gone(self) -> bool:
        return not self.all & processes().keys()


class Script(subprocess.Popen[bytes]):
    log: Path

    def output(self) -> str:
        return self.log.read_text()

    def result(self) -> tuple[int, str]:
        return self.wait(PATIENCE), self.output()


class Scripts(contextlib.ExitStack):
    """Starts programs, and in the end kills them and prints what they wrote."""

    def start(self, *command: str, **options: Any) -> Script:
        log = Path(f"log-{len(list(Path().glob('log-*')))}")
        with log.open("w") as file:
            process = Script(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)
        process.log = log.resolve()
        self.callback(lambda: print(f"--- {command[1:]}\n{process.output()[-4000:]}"))
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def python(self, text: str, *args: str, **options: Any) -> Script:
        Path("job.py").write_text(textwrap.dedent(text))
        return self.start(sys.executable, "job.py", *args, **options)


class Cluster:
    """Three nodes on loopback."""

    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts
        self._nodes: dict[str, Script] = {}
        self._addrs: dict[str, str] = {}
        for name in ("n1", "n2", "n3"):
            # The kernel hands out only higher ports, so this one stays free while its node is down.
            until("a free port", lambda name=name: self._start(name, f"127.0.0.1:{random.randrange(20000, 32000)}"))
        first, *others = self._addrs.values()
        for command in (["init", "--storage", "storage"], *(["join", other] for other in others)):
            subprocess.run([*COORDD, "cluster", *command, "--addr", first, "--timeout", "1m"], check=True)
        self.addr = ",".join(self._addrs.values())
        self.client = coordd.Client(self.addr, timeout=PATIENCE)

    def kill_leader(self) -> None:
        name = until("a leader", lambda: self.client.cluster_status()["leader"])
        self._nodes[name].kill()
        self._nodes[name].wait()

    def _start(self, name: str, addr: str) -> bool:
        node = self._scripts.start(*COORDD, "serve", "--id", name, "--listen", addr, "--data", name)
        until(f"{name} to start", lambda: node.poll() is not None or " serving: " in node.output())
        self._nodes[name], self._addrs[name] = node, addr
        return node.poll() is None
