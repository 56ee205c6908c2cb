"""Prints every record that DuckDB and PyArrow find in DIR/jsonl and DIR/parquet."""

import base64
import sys

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds


def show(holder, name):
    data = holder[name]
    if data is None:
        return "null"
    if isinstance(data, str):
        data = base64.b64decode(data) if holder[name + "_encoding"] == "base64" else data.encode()
    return "x" + data.hex()


def report(reader, table):
    millis = table["timestamp"]
    if pa.types.is_timestamp(millis.type):
        millis = millis.cast(pa.timestamp("ms", millis.type.tz)).cast(pa.int64())
    for row, at in zip(table.drop_columns("timestamp").to_pylist(), millis.to_pylist()):
        headers = [show(h, "key") + "=" + show(h, "value") for h in row["headers"]]
        print(reader + ":", row["partition"], row["offset"], at, show(row, "key"), show(row, "value"), *headers)


out = sys.argv[1]
pair = [(name, pa.string()) for name in ("key", "key_encoding", "value", "value_encoding")]
schema = pa.schema([(name, pa.int64()) for name in ("partition", "offset", "timestamp")] + pair + [("headers", pa.list_(pa.struct(pair)))])

report("duckdb jsonl", pa.table(duckdb.sql(f"FROM read_json('{out}/jsonl/*/*.jsonl', sample_size = -1)")))
report("duckdb parquet", pa.table(duckdb.sql(f"FROM '{out}/parquet/*/*.parquet'")))
report("pyarrow jsonl", ds.dataset(f"{out}/jsonl", schema, format="json", partitioning="hive").to_table())
report("pyarrow parquet", ds.dataset(f"{out}/parquet", partitioning="hive").to_table())
