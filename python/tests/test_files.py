"""Files, Parquet and Iceberg by their URLs. internal/python/systems_test.go has Kafka, PostgreSQL and S3."""

import base64
import csv
import gzip
from pathlib import Path

import pyarrow.parquet
import pytest
from support import collect, json_lines, parts

import coordd
import coordd.testing
from coordd.testing import items


def test_lines_keep_every_byte_through_a_crash() -> None:
    data = b"".join(b"%d \xff\xc3\xa9\r\n\n" % n for n in range(1500))
    Path("in.gz").write_bytes(gzip.compress(data))
    job = coordd.Job("lines")
    job.read("in.gz").map(lambda line: line[:]).write("out")
    job.read(Path("in.gz"), "bytes").map(bytes.lower).write("raw", "bytes")
    coordd.testing.run(job, crash_after=600)
    for directory in ("out", "raw"):
        assert b"".join(part.read_bytes() for part in parts(directory)) == data


def test_csv_becomes_dicts_and_back() -> None:
    Path("in.csv").write_text('id;city\n1;Köln\n2\n3;"Paris; ""TX""\nUSA"\n')
    job = coordd.Job("csv")
    job.read("in.csv", "csv", rejects="bad").map(lambda row: {**row, "n": int(row["id"])}).write("out", "csv")
    coordd.testing.run(job)
    assert [row for part in parts() for row in csv.DictReader(part.open(newline=""))] == [
        {"id": "1", "city": "Köln", "n": "1"},
        {"id": "3", "city": 'Paris; "TX"\nUSA', "n": "3"},
    ]
    (rejected,) = json_lines("bad")
    assert (Path(rejected["file"]).name, base64.b64decode(rejected["value"])) == ("in.csv", b"2")


def test_csv_fields_are_text_as_the_file_has_them() -> None:
    Path("in.csv").write_text("a,b,c,d,e\n1.10,007,-0,1e3,\n")
    assert collect(lambda job: job.read("in.csv", "csv")) == [{"a": "1.10", "b": "007", "c": "-0", "d": "1e3", "e": ""}]


def test_a_malformed_record_fails_the_job_and_the_advice_leads_on() -> None:
    def run(revision: int, rejects: str | None) -> None:
        job = coordd.Job("malformed", revision=revision)
        job.read("in.jsonl", "jsonl", rejects=rejects).write("out", "jsonl")
        job.run(standalone="state")

    Path("in.jsonl").write_text('{"a":1}\n1,2\n3\n')
    with pytest.raises(coordd.JobFailed, match=r"in\.jsonl.*rejects=.*raise the revision"):
        run(0, None)
    run(1, "bad")
    assert (json_lines(), [rejected["offset"] for rejected in json_lines("bad")]) == ([{"a": 1}, 3], [8])


def test_whole_files_come_as_messages() -> None:
    Path("in").mkdir()
    Path("in/a.bin").write_bytes(b"\0\n\xff")
    Path("in/b.txt").write_bytes(b"left out")
    records = collect(
        lambda job: job.read("in", "files", glob="*.bin").map(lambda m: [m.key.decode()[-8:], m.value.hex()]),
        crash_after=1,
    )
    assert records == [["in/a.bin", "000aff"]]


@pytest.mark.parametrize(
    ("record", "format", "cause"),
    [({"a": 1}, None, 'takes str, not the dict.*"jsonl"'), (float("nan"), "jsonl", "not JSON compliant")],
)
def test_a_record_that_does_not_fit_the_format_fails_the_job(record: object, format: str | None, cause: str) -> None:
    job = coordd.Job("misfit")
    job.source(items([record])).write("out", format)
    with pytest.raises(coordd.JobFailed, match=cause):
        coordd.testing.run(job)


ROWS = [{"id": 2**60 + n, "name": f"é{n}" if n % 2 else None} for n in range(10)]


def test_parquet_is_written_and_read() -> None:
    job = coordd.Job("parquet")
    job.source(items(ROWS)).write("out", "parquet", schema="id int64 not null, name string")
    coordd.testing.run(job, crash_after=3)
    assert [row for part in parts() for row in pyarrow.parquet.read_table(part).to_pylist()] == ROWS
    assert sorted(collect(lambda job: job.read("out", "parquet")), key=lambda row: row["id"]) == ROWS


def test_iceberg_is_written(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", f"sqlite:///{tmp_path}/catalog.db")
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__WAREHOUSE", f"file://{tmp_path}/lake")
    job = coordd.Job("iceberg")
    job.source(items(ROWS)).write("iceberg://lake/shop.rows?create=true&schema=id+int64,name+string")
    coordd.testing.run(job)
    files = Path("lake").rglob("*.parquet")
    assert [row for file in files for row in pyarrow.parquet.read_table(file).to_pylist()] == ROWS
