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
    def data_uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@dataclass
class Section:
    title: str
    items: Sequence[str | Exhibit]  # a string is a paragraph


def render(title: str, sections: Sequence[Section]) -> str:
    return _TEMPLATES.get_template("page.html").render(title=title, sections=sections)
