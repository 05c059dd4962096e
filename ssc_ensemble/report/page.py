"""A self-contained HTML page of tables and figures."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2
import pandas as pd
from matplotlib.figure import Figure

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ssc_ensemble.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)


@dataclass(frozen=True)
class Cell:
    """A table cell: its text, notes in small print, and a style from the page's sheet."""

    text: str
    notes: tuple[str, ...] = ()
    style: str = ""

    def __str__(self) -> str:
        return " ".join((self.text, *self.notes))


@dataclass
class Exhibit:
    """A table or a figure. `name` is the stem of its files."""

    name: str
    caption: str
    content: pd.DataFrame | Figure
    folded: bool = False

    def __post_init__(self) -> None:
        self.png = b""
        if isinstance(self.content, Figure):
            buffer = io.BytesIO()
            self.content.savefig(buffer, format="png", dpi=110)
            # The layout is settled now, and working it out again would double the PDF's time.
            self.content.set_layout_engine("none")
            self.png = buffer.getvalue()

    @property
    def cells(self) -> list[list[Cell]]:
        """A value may say how it is shown, by its `cell`."""
        assert isinstance(self.content, pd.DataFrame)
        return [
            [v if isinstance(v, Cell) else getattr(v, "cell", Cell(str(v))) for v in row]
            for row in self.content.itertuples(index=False)
        ]

    @property
    def data_uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@dataclass
class Section:
    title: str
    items: Sequence[str | Exhibit]  # a string is a paragraph


def render(title: str, sections: Sequence[Section]) -> str:
    return _TEMPLATES.get_template("page.html").render(title=title, sections=sections)
