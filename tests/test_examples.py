"""What users run: the notebooks, the guide's examples, and an installed wheel."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from helpers import write_folder
from nbclient import NotebookClient

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_a_notebook_runs_with_every_cell_twice(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    sources = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    assert not re.search(
        r"\._|^\s*(def|class) |from ssc_ensemble", "\n".join(sources), re.MULTILINE
    )
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in sources for _ in range(2)]
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert any(
        "image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.outputs
    )


def test_the_guide_runs_from_an_installed_wheel(tmp_path, classifier, digits):
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "results", "build"))
    install = "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target"
    subprocess.run([sys.executable, "-m", "pip", *install, site, source], check=True)

    x, y = np.rint(255 * digits.x_train[:300]).astype("u1"), digits.y_train[:300]
    write_folder(work / "photos", x, y, list("0123456789"))
    write_folder(work, x[:3], [0] * 3, ["new"])
    classifier.save(work / "model.keras")
    environment = os.environ | {
        "PYTHONPATH": str(site),
        "PATH": f"{site / 'bin'}{os.pathsep}{os.environ['PATH']}",
    }
    blocks = re.findall(
        r"```(sh|python)\n(.*?)```", (ROOT / "docs/your-model.md").read_text("utf-8"), re.DOTALL
    )
    assert {kind for kind, _ in blocks} == {"sh", "python"}
    for kind, code in blocks:
        shell = ["bash", "-ec"] if kind == "sh" else [sys.executable, "-c"]
        run = subprocess.run(
            [*shell, code], cwd=work, env=environment, capture_output=True, text=True
        )
        assert run.returncode == 0, run.stderr
    assert "undetected error" in (work / "audit.html").read_text("utf-8")
