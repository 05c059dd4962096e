"""Class names: reading a list of them, and matching the data's with the model's."""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..common.wording import for_reader
from .reading import some_of
from .sources import Needs

_NUMBERED_LINE = re.compile(r'(\d+)[\s,:;]+"?(.+?)"?')
_WORDNET_ID = re.compile(r"^(n\d{8})\s+")


def read_class_names(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """The names of a model's outputs, in order.

    Args:
        path: a text file with a name on each line, with or without its number in front. Or JSON: a
            list of names, or a map from numbers to names or from names to numbers.
    """
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path}: no such file; expected a class name on each line")
    content = Path(path).read_bytes()
    try:
        text = content.decode(json.detect_encoding(content)).strip()
        is_json = Path(path).suffix.lower() == ".json" or text.startswith(("{", '["', "[\n"))
        names = _from_json(text) if is_json else _from_lines(text)
    except UnicodeDecodeError:
        raise ValueError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise ValueError(f"{path}: cannot read the class names: {error}") from error
    if len(names) < 2:
        raise ValueError(f"{path}: expected a class name on each line, for two or more classes")
    return tuple(names)


def _from_lines(text: str) -> list[str]:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    numbered = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    by_number = {int(match[1]): match[2] for match in numbered}
    count = len(lines) - any(not _NUMBERED_LINE.fullmatch(header) for header in lines[:1])
    # In "0 cm", "1 cm" and so on, the numbers are the names.
    if sorted(by_number) == list(range(count)) and len(set(by_number.values())) > 1:
        return [by_number[number] for number in range(count)]
    return lines


def _from_json(text: str) -> list[str]:
    names = json.loads(text)
    if isinstance(names, dict):
        names = names.get("id2label", names)
    if isinstance(names, dict):
        if all(isinstance(number, int) for number in names.values()):
            names = {str(number): name for name, number in names.items()}
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or None in names:
        raise ValueError("expected a list of names, or a name for each number from 0")
    # Keras's ImageNet index gives each class as [WordNet id, name].
    return [" ".join(map(str, name)) if isinstance(name, list) else str(name) for name in names]


@dataclass(frozen=True)
class Matching:
    """The model's class for each of the data's labels, or None if the two are numbered alike."""

    names: tuple[str, ...] | None
    classes: int | None
    labels: list[int] | None = None
    notes: tuple[str, ...] = ()

    def label(self, own: int, source: str) -> int:
        count = len(self.labels) if self.labels else self.classes
        if count is not None and own >= count:
            known = f"{count} class names" if self.labels or self.names else f"{count} classes"
            raise ValueError(f"{source} has the label {own}, out of range for {known}")
        return self.labels[own] if self.labels else own


def match_classes(found: Sequence[str] | None, needs: Needs, source: str) -> Matching:
    """Match by name if both sides have names, or else by position, or else by number."""
    known, classes = needs.class_names, needs.classes
    if found is None:
        return Matching(known, classes)
    if known and (labels := _by_name(found, known, source)):
        return Matching(known, classes, labels)
    # An ensemble that was given no names calls its classes by their numbers.
    if known == tuple(map(str, range(classes or 0))):
        known = None
    if not known and classes in (None, len(found)):
        return Matching(tuple(found), len(found))
    meanings = look_up(found, known or ())
    unknown = [name for name, labels in zip(found, meanings, strict=True) if not labels]
    numbers = [int(name) for name in unknown if name.isdecimal()]
    if len(set(numbers)) == len(found) and max(numbers) < (classes or 0):
        note = f"The class names {some_of(found)} are taken as the numbers of the model's outputs."
        return Matching(known, classes, numbers, (note,))
    option = for_reader(python="class_names", command="a --classes file")
    if known:
        raise ValueError(
            f"{source}: the model has no class named {some_of(unknown)}; its classes are "
            f"{some_of(known)}. Use those names, or give yours in the model's order in {option}"
        )
    raise ValueError(
        f"{source} has {len(found)} classes ({some_of(found)}), but the model has {classes}; "
        f"to match them by name, list the model's outputs in {option}"
    )


def _by_name(found: Sequence[str], known: Sequence[str], source: str) -> list[int] | None:
    if tuple(found) == tuple(known):
        return list(range(len(known)))
    meanings = look_up(found, known)
    if not all(meanings):
        return None
    for name, labels in zip(found, meanings, strict=True):
        if len(labels) > 1:
            raise ValueError(
                f"{source}: the class {name!r} could be any of the model's outputs {labels}; "
                "give those classes different names"
            )
    return [labels[0] for labels in meanings]


def look_up(names: Sequence[str], known: Sequence[str]) -> list[list[int]]:
    """The classes that each name could mean: spelt exactly, else loosely, else as a synonym."""
    exact, loose, synonyms = (defaultdict[str, list[int]](list) for _ in range(3))
    for label, name in enumerate(known):
        exact[name].append(label)
        loose[_loosely(name)].append(label)
        # ImageNet's lists read "n02123045 tabby, tabby cat".
        for synonym in set(map(_loosely, _WORDNET_ID.sub(r"\1,", name).split(","))):
            synonyms[synonym].append(label)
    return [exact[name] or loose[_loosely(name)] or synonyms[_loosely(name)] for name in names]


def _loosely(name: str) -> str:
    return re.sub(r"[\s_/-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()
