"""The one way in for users' files, as people really save them.

Open each file, say which columns you want and as what, and take the chunks:

    table = open_table("dev.tsv", Options(), wanted=["guess", "label"])
    fields = {"prediction": Field(table, "guess", "auto"), "target": Field(table, "label", "labels")}
    for chunk in stream(fields):
        try:
            evaluator.add(chunk["prediction"], chunk["target"])
        except RowError as error:
            raise chunk.restate(error) from None  # "dev.tsv, line 408: prediction is ..."
    print(table.notes)  # what was skipped or assumed; complete once the stream has ended

Fields may come from several tables. Their rows are then paired in order, or by the column that `join=` names.
`read` gives all rows as one chunk, and `read_whole` every column of a table as a list. `open_lines` opens
line-aligned text as a table of one column. The path "-" is standard input. A table can be read many times.

A field's kind fixes its type in every chunk:

    text        list of str, verbatim
    references  list of lists of str, from columns of text or of lists of text; nulls are left out
    tags        list of lists of str, one for each sentence
    numbers     float64 (N,); a list column or several columns give (N, C); stored integer images stay integers
    sequences   list of float64 arrays of any length
    labels      int64 (N,) if every label of every such field is a whole number, else list of str;
                lists of labels give (N, L), or a list of rows if their lengths differ
    auto        numbers for several columns, or one that holds a fraction or lists of floats (sequences if
                ragged, but padded with -inf beside a field of labels); cells if it holds mappings; else labels
    ids         int64 (N,) if the whole column is whole numbers, else list of str
    keys        list of str, for slices
    cells       list of the values as the file has them

`Field.survey()` says how a whole column is spelled, for a caller that has to choose a kind.
"""

from samescore._files.columns.fields import Field, Kind, read_whole
from samescore._files.formats.opening import open_lines, open_table
from samescore._files.options import TABLE_OPTIONS, TABLE_SWITCHES, Options
from samescore._files.stream import Chunk, read, stream
from samescore._files.table import Table

__all__ = [
    "TABLE_OPTIONS",
    "TABLE_SWITCHES",
    "Chunk",
    "Field",
    "Kind",
    "Options",
    "Table",
    "open_lines",
    "open_table",
    "read",
    "read_whole",
    "stream",
]
