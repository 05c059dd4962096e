"""A fingerprint of all the code that a module can run."""

import ast
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path

_LIBRARIES = ("tensorflow", "keras", "cleverhans", "numpy", "scipy")


@cache
def code_hash(module: Path) -> str:
    """Covers the module, all that it imports from its own package, and the libraries' versions.

    Comments, docstrings and layout do not count, so rewording one trains nothing again.
    """
    trees, waiting = {}, [module]
    while waiting:
        if (file := waiting.pop()) not in trees:
            trees[file] = ast.parse(file.read_bytes())
            waiting += _imported_files(file, trees[file])
    parts = [*map(version, _LIBRARIES), *(_bare(trees[file]) for file in sorted(trees))]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def _imported_files(file: Path, tree: ast.Module) -> Iterator[Path]:
    """The files behind the relative imports, which are the only kind within this package."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                files = (
                    candidate
                    for path in (source / alias.name, source)
                    for candidate in (path / "__init__.py", path.with_suffix(".py"))
                )
                yield next(filter(Path.is_file, files))


def _bare(tree: ast.Module) -> str:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(
            node
        ):
            del node.body[0]
    return ast.dump(tree)
