from typing import Any


def Column(title: str, role: str, values: Any) -> Any:  # noqa: N802
    return values


def arrow_table(columns: Any, metadata: Any) -> Any:
    return columns, metadata


def write_parquet(path: Any, table: Any) -> None:
    from samescore._store.writing import TableBuffer, write_table

    buffer = TableBuffer()
    buffer.add(table[0])
    write_table(path, buffer, table[1])
