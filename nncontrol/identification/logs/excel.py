"""Excel workbooks."""

import re
import zipfile
from pathlib import Path

import pandas as pd

from nncontrol.identification.logs.layout import COMMENT, TOP_ROWS, count_values, find_layout, trimmed
from nncontrol.identification.logs.table import MAX_BYTES, Table, check_size


def read_excel(path: Path) -> Table:
    """The sheet with the most numbers in its top rows; the first, of equals."""
    with zipfile.ZipFile(path) as archive:
        check_size(path.name, sum(part.file_size for part in archive.infolist()), MAX_BYTES, "unpacked bytes")
    with pd.ExcelFile(path, engine="openpyxl") as book:
        tops = {name: _top_rows(book, name) for name in book.sheet_names}
        sheet = max(tops, key=lambda name: sum(map(count_values, tops[name])))
        rows = tops[sheet]
        comments = {i for i, row in enumerate(rows) if row and re.match(COMMENT, row[0])}
        layout = find_layout(path.name, rows, comments)
        cells = pd.read_excel(book, sheet, header=None, skiprows=layout.start)
    cells.index += layout.start + 1
    cells = cells[~cells[0].astype("string").str.match(COMMENT, na=False)]
    cells = cells.reindex(columns=range(len(layout.names))).dropna(how="all").infer_objects()
    notes = (f"Read sheet {sheet!r} of {len(tops)}.",) if len(tops) > 1 else ()
    return Table(path.name, cells, layout.names, layout.units, notes=notes)


def _top_rows(book: pd.ExcelFile, sheet: str) -> list[list[str]]:
    top = pd.read_excel(book, sheet, header=None, nrows=TOP_ROWS, dtype=str, keep_default_na=False)
    return [trimmed(row) for row in top.fillna("").to_numpy().tolist()]
