"""Tables of text, for the terminal and for pages alike."""

from dataclasses import dataclass, field

from rich import box
from rich.table import Table as RichTable
from rich.text import Text


@dataclass
class Table:
    """The first ``labels`` columns are words and the rest numbers. A short row ends in a remark."""

    header: list[str]
    rows: list[list[str]]
    labels: int = 1
    title: str = ""
    best: list[int] = field(default_factory=list)

    def __rich__(self) -> RichTable:
        remarks = [f"{row[0]}: {row[-1]}" for row in self.rows if len(row) < len(self.header)]
        table = RichTable(
            title=Text(self.title, style="bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False,
            collapse_padding=True, caption=Text("\n".join(remarks), style="red") if remarks else None,
            caption_justify="left",
        )  # fmt: skip
        for i, name in enumerate(self.header):
            table.add_column(Text(name), justify="left" if i < self.labels else "right", overflow="fold")
        for row in self.rows:
            table.add_row(*map(Text, row if len(row) == len(self.header) else [*row[:-1], "see below"]))
        return table
