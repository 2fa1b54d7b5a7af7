"""Times coordd beside Bytewax and PyFlink. scripts/bench-python.sh installs the three, and runs this.

A time is that of the whole command, with a checkpoint each second and output to files. Each side is tried with one
process and with one for each core, and keeps the quicker. Every run's output is checked.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import functions

HERE = Path(__file__).resolve().parent
FILES = 4
TIME_LIMIT = 300


def write_input(directory: Path, lines: list[str]) -> None:
    directory.mkdir()
    for n in range(FILES):
        (directory / f"{n}.txt").write_text("".join(line + "\n" for line in lines[n::FILES]))


def make_words(directory: Path, count: int) -> Counter[str]:
    """Write lines of ten words out of 20,000, whose frequencies follow Zipf's law."""
    vocabulary = [f"word{n}" for n in range(20_000)]
    words = random.Random(1).choices(vocabulary, [1 / (n + 1) for n in range(len(vocabulary))], k=count)
    write_input(directory, [" ".join(words[at : at + 10]) for at in range(0, count, 10)])
    return Counter(words)


def prepare_running(directory: Path, count: int) -> list[str]:
    return [f"{word} {n + 1}" for word, total in make_words(directory, count).items() for n in range(total)]


def prepare_totals(directory: Path, count: int) -> list[str]:
    return [f"{word} {total}" for word, total in make_words(directory, count).items()]


def prepare_json(directory: Path, count: int) -> list[str]:
    encode, lines, expected = json.JSONEncoder(separators=(",", ":")).encode, [], []
    for n in range(count):
        order = {
            "id": n,
            "status": "cancelled" if n % 10 == 3 else "paid",
            "customer": {"name": f"customer {n % 9973}", "country": ("DE", "FR", "US")[n % 3]},
            "items": [{"sku": f"sku-{n % 701 + i}", "cents": n % 5000, "quantity": i + 1} for i in range(1 + n % 3)],
        }
        lines.append(encode(order))
        if functions.is_paid(order):
            expected.append(encode(functions.summarize(order)))
    write_input(directory, lines)
    return expected


WORKS = {
    "running": ("Word count, each update written, words a second", prepare_running, 2_000_000),
    "totals": ("Word count, summed by batch and written at the end, words a second", prepare_totals, 6_000_000),
    "json": ("JSON transform, records a second", prepare_json, 600_000),
}


def run_together(commands: list[list[str]], directory: str, **variables: str) -> float:
    environment = {**os.environ, "PYTHONPATH": str(HERE), **variables}
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(Path(directory, "log"), "a+"))
        began, processes = time.perf_counter(), []
        for command in commands:
            processes.append(subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log))
            stack.callback(processes[-1].kill)
        if any(process.wait(TIME_LIMIT) for process in processes):
            sys.exit(f"{commands[0]} has failed:\n{Path(log.name).read_text()[-4000:]}")
        return time.perf_counter() - began


def coordd_commands(work: str, source: Path, processes: int, _: str) -> list[list[str]]:
    return [[args.coordd, str(HERE / "with_coordd.py"), work, str(source), str(processes)]]


def bytewax_commands(work: str, source: Path, processes: int, directory: str) -> list[list[str]]:
    Path(directory, "state").mkdir()
    subprocess.run([args.bytewax, "-m", "bytewax.recovery", "state", str(processes)], cwd=directory, check=True)
    flow = f"with_bytewax:flow({work!r}, {str(source)!r}, {processes})"
    command = [args.bytewax, "-m", "bytewax.run", flow, "-r", "state", "-s", "1", "-b", "0"]
    if processes == 1:
        return [command]
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(processes)]
    addresses = ";".join(f"127.0.0.1:{port}" for port in ports)
    return [[*command, "-i", str(n), "-a", addresses] for n in range(processes)]


def rates(work: str, count: int, source: Path, expected: list[str]) -> list[tuple[float, int]]:
    """Return coordd's and Bytewax's median rate, each with the number of processes that suits it."""

    def turn(commands: Callable[..., list[list[str]]], processes: int) -> float:
        with tempfile.TemporaryDirectory() as directory:
            seconds = run_together(commands(work, source, processes, directory), directory)
            parts = (part.read_text().splitlines() for part in Path(directory, "out").glob("part-*"))
            if sorted(itertools.chain(*parts)) != expected:
                sys.exit(f"{commands.__name__} with {processes} processes: the output of {work!r} is wrong")
        print(f"  {work}, {commands.__name__.split('_')[0]} with {processes}: {seconds:.2f} s", file=sys.stderr)
        return seconds

    sides = (coordd_commands, bytewax_commands)
    best = [min((turn(side, processes), processes) for processes in {1, os.cpu_count() or 1}) for side in sides]
    times = [[seconds] for seconds, _ in best]
    for _ in range(args.turns - 1):
        for side, own, (_, processes) in zip(sides, times, best, strict=True):
            own.append(turn(side, processes))
    return [(count / statistics.median(own), processes) for own, (_, processes) in zip(times, best, strict=True)]


def to_first_record(python: str, *arguments: str) -> float:
    with tempfile.TemporaryDirectory() as directory:
        mark, began = Path(directory, "first"), time.time()
        # PyFlink starts its Python processes with the python on PATH.
        path = os.path.dirname(python) + os.pathsep + os.environ["PATH"]
        run_together([[python, *arguments]], directory, FIRST_RECORD=str(mark), PATH=path)
        return float(mark.read_text()) - began


def main() -> None:
    rows = []
    for work in filter(WORKS.__contains__, args.works):
        title, prepare, count = WORKS[work]
        count = int(count * args.scale)
        with tempfile.TemporaryDirectory() as directory:
            source = Path(directory, "in")
            (ours, n), (theirs, m) = rates(work, count, source, sorted(prepare(source, count)))
        figures = f"{ours:,.0f} at parallelism {n} | Bytewax {theirs:,.0f} at {m} | {ours / theirs:.2f}"
        rows.append(f"| {title} | {figures} | at least 1.5{'' if ours >= 1.5 * theirs else ', missed'} |")
    if "start" in args.works:
        sides = [
            (args.coordd, str(HERE / "with_coordd.py"), "start", "", "1"),
            (args.pyflink, str(HERE / "with_pyflink.py")),
        ]
        turns = [[to_first_record(*side) for side in sides] for _ in range(args.turns)]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        figures = f"{ours:.2f} s | PyFlink {theirs:.2f} s | {ours / theirs:.3f}"
        target = "under 0.2" if ours < theirs / 5 else "under 0.2, missed"
        rows.append(f"| From `python job.py` to the first record | {figures} | {target} |")
    print("| Work | coordd | Peer | Ratio | Target |", "|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for side in ("coordd", "bytewax", "pyflink"):
        parser.add_argument(f"--{side}", required=True, help="a Python that has it installed")
    parser.add_argument("--scale", type=float, default=1, help="a factor for the size of the input")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--works", nargs="+", choices=[*WORKS, "start"], default=[*WORKS, "start"])
    args = parser.parse_args()
    main()
