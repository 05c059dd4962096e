"""Writes a reproduction's report, tables and figures."""

from pathlib import Path

import pandas as pd

from .export import to_csv, to_latex
from .page import Exhibit, render
from .results import Results
from .sections import all_sections
from .tables import headline


def write_report(folder: Path) -> tuple[str, pd.DataFrame]:
    """Draw everything from the folder's results, and return the title and the headline table."""
    results = Results.read(folder)
    parts = all_sections(results)
    for part in parts:  # results from an earlier release lack some studies
        part.items = [item for item in part.items if not _is_empty(item)]
    for name in ("tables", "figures"):
        (folder / name).mkdir(exist_ok=True)
    for part in parts:
        for item in part.items:
            if isinstance(item, Exhibit):
                _save(item, folder)
    title = (
        f"SSCNets and the disagreement ensemble on {results.manifest['data']['name']} "
        f"({results.settings['profile']} profile)"
    )
    (folder / "report.html").write_text(render(title, parts), "utf-8")
    return title, headline(results).map(lambda cell: getattr(cell, "short", cell))


def _is_empty(item: str | Exhibit) -> bool:
    return (
        isinstance(item, Exhibit) and isinstance(item.content, pd.DataFrame) and item.content.empty
    )


def _save(exhibit: Exhibit, folder: Path) -> None:
    content, name = exhibit.content, exhibit.name
    if isinstance(content, pd.DataFrame):
        (folder / "tables" / f"{name}.csv").write_text(to_csv(content), "utf-8")
        (folder / "tables" / f"{name}.tex").write_text(to_latex(content), "utf-8")
    else:
        (folder / "figures" / f"{name}.png").write_bytes(exhibit.png)
        content.savefig(folder / "figures" / f"{name}.pdf")
