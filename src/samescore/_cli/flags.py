"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Out = Annotated[
    Path | None,
    Option(metavar="DIR", help="Save the results and every sample's scores, for `samescore report`."),
]
Workers = Annotated[int, Option(min=1, help="Processes to share the work. The scores do not depend on it.")]
Threads = Annotated[int, Option(min=1, help="Threads for each worker. A model's last bits can depend on it.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
BatchSize = Annotated[int, Option(min=1, help="Samples in each batch that a model sees.")]

By = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Also score each value of this column. Repeatable.")
]
Cluster = Annotated[str | None, Option(metavar="COLUMN", help="Resample whole groups, such as documents.")]
Intervals = Annotated[
    bool | None,
    Option(
        "--intervals/--no-intervals",
        help="Always or never show 95% intervals. By default, those that are quick.",
    ),
]
Resamples = Annotated[int, Option(min=2, help="Resamples for the bootstrap and the paired tests.")]
Seed = Annotated[int, Option(help="The seed of the resampling.")]

Delimiter = Annotated[str | None, Option(help="What separates columns: one character, or tab.")]
Encoding = Annotated[str | None, Option(help="The text's encoding, such as cp1251.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Whether the table has a header.")]
Quotes = Annotated[
    bool | None, Option("--quotes/--no-quotes", help='Whether " quotes a cell, or is plain text.')
]
Decimal = Annotated[str | None, Option(help="The decimal mark: . or ,")]
Sheet = Annotated[str | None, Option(help="A workbook's sheet, by name or number.")]
Ragged = Annotated[bool, Option("--ragged", help="Allow rows with more or fewer cells than the header.")]
