"""Class labels, from an array, a CSV file, class folders or file names."""

import csv
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
from numpy.typing import ArrayLike

from quantref.errors import QuantrefError, require
from quantref.formats.arrays import ARRAY_SUFFIXES, read_arrays
from quantref.formats.files import PathLike, reading
from quantref.formats.samples.naming import LABEL_NAMES

LabelSource = ArrayLike | PathLike

_LABEL_COLUMNS = (*LABEL_NAMES, "class", "classes", "class_id", "class_index", "category")
_CLASS_INDEX = re.compile(r"\+?([0-9]{1,9})([.,]0{0,2})?|[0-9](\.[0-9]+)?[eE]\+0[0-8]")
# A word that could head a column of labels: not a missing number, nor the title of row numbers.
_TITLE = re.compile(r"(?!(nan?|inf|null|none|id|index|row)$)[^\W\d][^\d/]*", re.IGNORECASE)

# A row of a CSV file: its line number and its cells.
Row = tuple[int, list[str]]


def load_labels(
    source: LabelSource, files: Sequence[Path] = (), classes: int | None = None
) -> np.ndarray:
    """One class index for each example. `files` are the samples' own, if they have any.

    `source` is an array, a .npy, .npz or CSV file, the folder that holds the class folders, or
    "filenames" where each file's name starts with its class index.
    """
    if not isinstance(source, str | os.PathLike):
        return _from_array(np.asarray(source))
    if source == "filenames":
        return _from_file_names(files)
    path = Path(source)
    if path.is_dir():
        return _from_folders(path, files, classes)
    if path.suffix.lower() not in ARRAY_SUFFIXES:
        with reading(path, "labels"):
            return _from_csv(path, files)
    stored = read_arrays(path)
    with reading(path, "labels"):
        if isinstance(stored, dict):
            names = [name for name in stored if name in LABEL_NAMES or len(stored) == 1]
            require(len(names) == 1, f"name one of its arrays 'labels'; it holds {list(stored)}")
            stored = stored[names[0]]
        return _from_array(np.asarray(stored))


def _from_array(array: np.ndarray) -> np.ndarray:
    require(array.dtype.kind in "biuf", f"labels must be class indices, not {array.dtype}")
    if array.ndim == 2 and array.shape[1] > 1:
        is_one_hot = np.isin(array, (0, 1)).all() and np.all(array.sum(axis=1) == 1)
        require(is_one_hot, f"labels of shape {list(array.shape)} must be one-hot")
        return array.argmax(axis=1)
    require(array.size in array.shape[:1], f"labels must be a vector, not {list(array.shape)}")
    with np.errstate(invalid="ignore"):
        labels = array.ravel().astype(np.int64)
    wrong = np.flatnonzero((labels != array.ravel()) | (labels < 0))
    if wrong.size:
        raise QuantrefError(f"label {wrong[0]} is {array.flat[wrong[0]]}, not a class index")
    return labels


def _from_file_names(files: Sequence[Path]) -> np.ndarray:
    require(files, "labels from file names need samples that are one file each")
    labels = []
    for file in files:
        digits = re.match(r"[0-9]{1,9}(?![0-9])", file.name)
        if digits is None:
            raise QuantrefError(f"the name of {file} does not start with a class index")
        labels.append(int(digits[0]))
    return np.array(labels, np.int64)


def _from_folders(root: Path, files: Sequence[Path], classes: int | None) -> np.ndarray:
    require(files, "class folders label only the samples that are in them")
    owners = []
    for file in files:
        parts = Path(os.path.relpath(file, root)).parts
        require(
            len(parts) > 1 and parts[0] != "..",
            f"{file} is not in a class folder of {root}; if names are class indices, "
            "give 'filenames' as the labels",
        )
        owners.append(parts[0])
    if all(re.fullmatch(r"[0-9]{1,9}", name) for name in owners):
        return np.array([int(name) for name in owners], np.int64)
    names = sorted(path.name for path in root.iterdir() if path.is_dir())
    names = [name for name in names if not name.startswith((".", "__MACOSX"))]
    require(
        classes in (None, len(names)),
        f"{root} has {len(names)} class folders, but the model has {classes} classes, "
        "so their order gives no indices; name each folder by its class index",
    )
    indices = {name: index for index, name in enumerate(names)}
    return np.array([indices[name] for name in owners], np.int64)


def _from_csv(path: Path, files: Sequence[Path]) -> np.ndarray:
    """A column of class indices, matched by file name where another column has those."""
    rows = _read_rows(path)
    column = None
    for position, (_, cells) in enumerate(rows):
        titles = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
        named = [index for index, title in enumerate(titles) if title in _LABEL_COLUMNS]
        if named and not any(map(_CLASS_INDEX.fullmatch, cells)):
            require(len(named) == 1, f"{len(named)} columns could be the label: {cells}")
            column, rows = named[0], rows[position + 1 :]
            break
    require(rows, "it holds no labels")
    if column is None:
        if len(rows) > 1 and _is_header(rows[0][1]):
            rows = rows[1:]
        line, cells = rows[0]
        numeric = [index for index, cell in enumerate(cells) if _CLASS_INDEX.fullmatch(cell)]
        require(
            len(numeric) == 1,
            f"line {line} holds {cells}: expected one class index, or a header with 'label'",
        )
        [column] = numeric
    labels = [_class_index(row, column) for row in rows]
    return np.array(_in_order_of(files, rows, labels, column) if files else labels, np.int64)


def _is_header(cells: list[str]) -> bool:
    has_digits = any(re.search(r"\d", cell) for cell in cells)
    return not has_digits and any(map(_TITLE.fullmatch, cells))


def _read_rows(path: Path) -> list[Row]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise QuantrefError("it is not UTF-8 text; save it as CSV UTF-8") from None
    lines = text.split("\n")
    reader = csv.reader(lines, delimiter=_delimiter(lines), skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    rows = [(line, cells) for line, cells in rows if any(cells) and not _is_comment(cells[0])]
    has_total = rows and rows[-1][1][0].lower() in ("total", "sum")
    return rows[:-1] if has_total else rows


def _is_comment(cell: str) -> bool:
    """A spreadsheet's errors, such as #N/A and #DIV/0!, stand for values."""
    return cell.startswith("#") and not re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", cell)


def _delimiter(lines: Sequence[str]) -> str:
    """The first mark that most lines hold. ImageNet's own lists use a space."""
    filled = [line.strip(" ") for line in lines if line.strip()]
    common = (mark for mark in "\t;,| " if 2 * sum(mark in line for line in filled) > len(filled))
    return next(common, ",")


def _class_index(row: Row, column: int) -> int:
    line, cells = row
    cell = cells[column] if column < len(cells) else ""
    number = float(cell.replace(",", ".")) if _CLASS_INDEX.fullmatch(cell) else -1.0
    require(number >= 0 and number.is_integer(), f"line {line}: {cell!r} is not a class index")
    return int(number)


def _in_order_of(
    files: Sequence[Path], rows: Sequence[Row], labels: list[int], label_column: int
) -> list[int]:
    """Labels by file name. A name may omit its extension, and any leading folders."""
    owners: dict[tuple[str, ...], list[int]] = {}
    for index, file in enumerate(files):
        for parts in (file.parts, (*file.parts[:-1], file.stem)):
            for start in range(len(parts)):
                owners.setdefault(parts[start:], []).append(index)

    def find(cell: str) -> list[int]:
        parts = PureWindowsPath(cell).parts
        return next((owners[parts[i:]] for i in range(len(parts)) if parts[i:] in owners), [])

    hits = Counter(i for _, cells in rows for i, cell in enumerate(cells) if find(cell))
    hits.pop(label_column, None)
    if not hits:
        alone = all(sum(map(bool, cells)) == 1 for _, cells in rows)
        require(alone, f"none of its columns names the samples' files, such as {files[0].name}")
        return labels
    [(column, _)] = hits.most_common(1)
    found: dict[int, int] = {}
    for (line, cells), label in zip(rows, labels, strict=True):
        matched = find(cells[column]) if column < len(cells) else []
        if len(matched) > 1:
            raise QuantrefError(f"line {line}: several files are called {cells[column]!r}")
        if matched and found.setdefault(matched[0], label) != label:
            raise QuantrefError(f"line {line}: {cells[column]!r} has two different labels")
    missing = [str(file) for index, file in enumerate(files) if index not in found]
    require(not missing, f"{len(missing)} samples have no label, such as {''.join(missing[:1])}")
    return [found[index] for index in range(len(files))]
