"""Records as Arrow batches. It is imported only by a job that asks for them."""

from __future__ import annotations

from typing import Any

import pyarrow


def to_batch(records: list[Any], schema: Any) -> Any:
    if not all(isinstance(record, dict) for record in records):
        raise TypeError("map_batches(arrow=...) takes records that are dicts")
    # RecordBatch.from_pylist would drop the fields that the first record lacks.
    return pyarrow.RecordBatch.from_struct_array(
        pyarrow.array(records, type=None if schema is True else pyarrow.struct(schema))
    )


def to_records(result: Any) -> Any:
    return result.to_pylist() if isinstance(result, pyarrow.RecordBatch | pyarrow.Table | pyarrow.Array) else result
