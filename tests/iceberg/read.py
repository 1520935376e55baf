"""Reads a published table with pyiceberg.

    read.py METADATA FOLDER FILTER...

Writes the rows that pass the Nth filter to FOLDER/N.parquet, and prints how many data files each scan planned. It fails
if a manifest says something untrue about a file.
"""

import os
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import DataFile
from pyiceberg.table import StaticTable
from pyiceberg.types import PrimitiveType


def main() -> None:
    metadata, folder, *filters = sys.argv[1:]
    # Without both it would ask AWS itself.
    emulator = {"s3.endpoint": os.environ.get("AWS_ENDPOINT_URL", "http://127.0.0.1:9"), "s3.region": "us-east-1"}
    table = StaticTable.from_metadata(metadata, emulator | {"s3.access-key-id": "test", "s3.secret-access-key": "test"})
    for task in table.scan().plan_files():
        check_metrics(table, task.file)
        for deletes in task.delete_files:
            rows = [tuple(row.values()) for row in read(table, deletes).to_pylist()]
            assert rows == sorted(rows), deletes.file_path
    for number, row_filter in enumerate(filters):
        scan = table.scan(row_filter=row_filter)
        pq.write_table(scan.to_arrow(), Path(folder) / f"{number}.parquet")
        print(len(list(scan.plan_files())))


def read(table: StaticTable, file: DataFile) -> pa.Table:
    stored = table.io.new_input(file.file_path)
    with stored.open() as stream:
        rows = pq.read_table(stream)
    assert (len(stored), len(rows)) == (file.file_size_in_bytes, file.record_count), file.file_path
    return rows


def check_metrics(table: StaticTable, file: DataFile) -> None:
    rows = read(table, file)
    types = {it.field_id: it.field_type for it in table.schema().fields if isinstance(it.field_type, PrimitiveType)}
    for field, column in zip(rows.schema, rows.columns, strict=True):
        field_id = int(field.metadata[b"PARQUET:field_id"])
        if field_id not in types:
            continue
        assert file.null_value_counts[field_id] == column.null_count, field
        # Python's calendar is narrower than Iceberg's.
        if pa.types.is_temporal(field.type):
            column = column.cast(pa.int32() if pa.types.is_date32(field.type) else pa.int64())
        values = column.drop_null().to_pylist()
        if field_id in file.nan_value_counts:
            assert file.nan_value_counts[field_id] == sum(value != value for value in values), field
        if field_id in file.lower_bounds:
            assert from_bytes(types[field_id], file.lower_bounds[field_id]) <= min(values), field
        if field_id in file.upper_bounds:
            assert from_bytes(types[field_id], file.upper_bounds[field_id]) >= max(values), field


if __name__ == "__main__":
    main()
