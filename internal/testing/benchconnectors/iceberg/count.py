"""Prints what PyIceberg finds in the table under a directory: its rows, their distinct ids and the sum of millis."""

import sys
from pathlib import Path

import pyarrow.compute as pc
from pyiceberg.table import StaticTable


def version(metadata: Path) -> int:
    """Flink's catalog names its files v7.metadata.json, and coordd's 00007-UUID.metadata.json."""
    return int(metadata.name.removeprefix("v").replace("-", ".").split(".")[0])


latest = max(Path(sys.argv[1]).rglob("*.metadata.json"), key=version)
rows = StaticTable.from_metadata(str(latest)).scan(selected_fields=("id", "millis")).to_arrow()
print(len(rows), pc.count_distinct(rows["id"]), pc.sum(rows["millis"]))
