"""What tables of file names say of the images: their labels, their splits and their subjects."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ...errors import InputError
from ..listing import has_image_extension
from ..reading import Reading
from ..splits import split_named
from ..tables import SAMPLED_LINES, Sheet, plain, read_sheets
from .examples import Example, Labelling, split_above
from .file_index import FileIndex
from .label_columns import LABEL_NAMES, ONE_CLASS_ONLY, Labels, column_labels, find_labels, usual_label_columns
from .roles import named, no_such_column, stated_splits, subject_columns, subject_of

_IMAGE_NAMES = ("image", "img", "file", "filename", "fname", "path", "filepath", "imagepath", "imageid", "name", "id")
_NUMBERED_IMAGES = re.compile(r"(image|img|file|photo|picture)?(id|name|no|nr|number)?|1")
_FILE_OF_LABELS = re.compile("label|annotation|metadata|train", re.I)
# Files with these suffixes are often no tables at all.
_FREE_FORMS = (".txt", ".json")


class Manifest(NamedTuple):
    """`name` is the table's path within the data, and `splits_from` what in it states the splits, if anything does."""

    name: str
    rows: list[tuple[Path, Example]]
    labels: Labels | None
    splits_from: str | None
    subject_column: str | None


class _Table(NamedTuple):
    """A sheet that names images, in its column `files`. A bare list has no header."""

    sheet: Sheet
    cells: pd.DataFrame
    files: str
    is_list: bool = False

    def place(self, row: int) -> str:
        return f"Row {row:,} of {self.sheet}"


@dataclass
class ManifestReader:
    """The lists are added to as it reads.

    Args:
        own: The classes that the images have by their folders or their names, if those give any.
        was_named: The user gave the table as the data, so it is used whoever wrote it.
        broken: What is wrong with each table that is meant to label the training images, and labels none.
        unlabelled: Advice for each table that names images, and has no column that looks like their labels.
    """

    index: FileIndex
    reading: Reading
    own: Labelling | None
    was_named: bool
    notes: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)

    def read(self, paths: list[Path]) -> list[Manifest]:
        """The tables that say something of the images. An error in one that names them is raised."""
        tables = []
        for flags in [path for path in paths if path.name == "train_test_split.txt"]:
            if flags.with_name("images.txt") in paths:
                tables.append(self._cub_table(flags.with_name("images.txt"), flags))
                paths = [path for path in paths if not path.is_relative_to(flags.parent) or path.suffix != ".txt"]
        tables += [table for path in paths for table in self._tables_in(path)]
        if self.passed_over:
            self.notes.append(
                f"Ignored {len(self.passed_over):,} file(s) such as {self.passed_over[0]}, which is not a table with a "
                "column of the images' file names and a column of labels."
            )
        self._check_given_columns(list(dict.fromkeys(name for table in tables for name in table.cells)))
        # Once a column is called the label, no other table's column is guessed to be one.
        may_guess = not any(usual_label_columns(table.cells) for table in tables)
        return list(filter(None, (self._manifest(table, may_guess) for table in tables)))

    def _check_given_columns(self, columns: list[str]) -> None:
        reading = self.reading
        given = {"image": reading.image_column, "label": reading.label_column, "subject": reading.subject_column}
        for role, name in given.items():
            if name and not columns:
                raise InputError(
                    f"--{role}-column needs a table, and none in {self.index.root} has such a column and the images' "
                    "names."
                )
            if name and plain(name) not in map(plain, columns):
                raise no_such_column(role, name, columns)

    def _tables_in(self, path: Path) -> list[_Table]:
        is_free_form = path.suffix.lower() in _FREE_FORMS
        try:
            sheets = read_sheets(path, self.reading.encoding)
        except InputError:
            if self.was_named or self.index.may_be_named_in(path):
                raise
            sheets = []
        if not self.was_named and ("submission" in path.name.lower() or any(map(_is_our_own, sheets))):
            self.notes.append(f"Ignored {path}, which holds a model's answers. To learn from it, give it as --data.")
            return []
        if not sheets and _FILE_OF_LABELS.search(path.name) and not is_free_form:
            self.broken.append(f"{path} is empty")
        tables = list(filter(None, map(self._table, sheets)))
        if not tables:
            self.passed_over.append(path)
        return tables

    def _table(self, sheet: Sheet) -> _Table | None:
        header = self._header(sheet)
        cells, notes = sheet.under(header)
        repeated = cells.columns[cells.columns.duplicated() & (cells.columns != "")]
        cells = cells.loc[:, ~cells.columns.duplicated()]
        files = self._file_column(sheet, cells) if len(cells) else None
        if files is None:
            self._note_lost_labels(sheet, cells)
            return None
        if len(repeated):
            raise InputError(f"{sheet} has more than one column called {repeated[0]!r}: rename or delete one.")
        overlong = [] if header is None else sheet.overlong_rows(header, cells.index)
        if len(overlong):
            raise InputError(
                f"Row {overlong[0]:,} of {sheet} has more cells than there are columns: put quotes around a cell that "
                f"holds a {sheet.separator or ' '!r}, and mind that {ONE_CLASS_ONLY}."
            )
        self.notes += notes
        return _Table(sheet, cells, files, is_list=header is None)

    def _note_lost_labels(self, sheet: Sheet, cells: pd.DataFrame) -> None:
        """For a table that names none of the images, as after a failed export or a renaming of the files."""
        label_columns = usual_label_columns(cells)
        if not label_columns or self._own_split(sheet) not in (None, "train"):
            return
        if cells.empty:
            self.broken.append(f"{sheet} has no rows")
            return
        is_of_other_images = self.own and cells[label_columns[0]].isin(self.own.classes).any()
        first_file = next(filter(has_image_extension, cells.iloc[0]), None)
        if first_file and not is_of_other_images:
            self.broken.append(f"{sheet} labels files such as {first_file!r}, and none of them is among the images")

    def _header(self, sheet: Sheet) -> int | None:
        """The row that names the columns. It is above the first image, and a bare list has none."""
        if sheet.rows.index[0] == 0:  # The keys of JSON records, or the names of Parquet's columns.
            return 0
        wide = sheet.wide_rows()
        with_images = (
            row
            for row in wide
            if any(has_image_extension(cell) or self.index.find(cell) for cell in sheet.rows.loc[row])
        )
        first_image = next(with_images, None)
        given = filter(None, (self.reading.image_column, self.reading.label_column))
        header = sheet.row_naming([*_IMAGE_NAMES, *LABEL_NAMES[0], *given], before=first_image)
        if header is not None and (header in wide or len(sheet.rows.columns) < 3):
            return header
        if first_image is None:
            return wide[0]
        return max((row for row in wide if row < first_image), default=None)

    def _file_column(self, sheet: Sheet, cells: pd.DataFrame) -> str | None:
        if self.reading.image_column:
            return named(self.reading.image_column, cells)
        sample = cells.iloc[:: max(1, len(cells) // SAMPLED_LINES)]
        worded = []
        numbered = []
        for name in cells:
            if name == self.reading.label_column or usual_label_columns([name]):
                continue
            filled = sample[name][sample[name] != ""]
            mostly_found = 2 * sum(bool(self.index.find(cell)) for cell in filled) > len(filled)
            is_meant = plain(name) in _IMAGE_NAMES or any(map(has_image_extension, filled))
            if filled.str.isdigit().all():
                if mostly_found and _numbers_name_images(sheet, cells, name):
                    numbered.append(name)
            elif mostly_found or (is_meant and any(map(self.index.find, cells[name]))):
                worded.append(name)

        names = worded or numbered
        # A column of classes can pass for one of files, if each class has a picture of its name.
        names = [name for name in names if 2 * cells[name].nunique() > len(cells)] or names
        targets = {name: [set(self.index.find(cell)) for cell in sample[name]] for name in names}
        best = min(names, key=lambda name: sum(len(found) != 1 for found in targets[name]), default=None)
        for name in names:
            pairs = zip(targets[best or name], targets[name], strict=True)
            if any(ours and theirs and ours.isdisjoint(theirs) for ours, theirs in pairs):
                raise InputError(
                    f"Cannot tell which column of {sheet} names the images: pass --image-column with one of {names}."
                )
        return best

    def _manifest(self, table: _Table, may_guess: bool) -> Manifest | None:
        reading = self.reading
        sheet, cells, files, is_list = table
        given_label = named(reading.label_column, cells) if reading.label_column else None
        label_columns = [given_label] if given_label else usual_label_columns(cells)
        subjects = subject_columns(cells, reading.subject_column, taken=[files, *label_columns])
        others = cells.drop(columns=[files, *subjects])
        splits = stated_splits(others.drop(columns=label_columns, errors="ignore"), bool(label_columns), table.place)
        others = others.drop(columns=splits.name or [])
        own_split = self._own_split(sheet)
        row_splits = splits.replace("", own_split or "")
        images = self._images(table, row_splits)

        labels = None
        if given_label:
            labels = column_labels(cells, given_label, table.place, sure=True)
        elif (may_guess or label_columns) and not (
            reading.ignore_labels or reading.labels_from or reading.label_column
        ):
            own = [self.own.label(found[0]) if found and self.own else "" for found in images]
            folders = pd.Series(own, index=cells.index) if any(own) else None
            labels = find_labels(others, str(sheet), table.place, folders, is_list)
        if labels is None:
            advice = f"pass --label-column with one of {list(others)}" if len(others.columns) else "add one"
            self.unlabelled.append(f"{sheet} names the images, and no column looks like their labels: {advice}.")
        elif (labels.values == "").all():
            if own_split in (None, "train"):
                self.broken.append(f"{sheet} has no labels in {labels}")
            labels = None
        chooses_images = reading.ignore_labels and self.was_named
        if labels is None and not (splits.name or own_split or subjects or chooses_images):
            self.notes.append(f"Ignored {sheet}, which gives no labels, splits or subjects for its images.")
            return None

        blank = pd.Series("", index=cells.index)
        row_labels = blank if labels is None else labels.values
        # A row that is lost matters if it has a label, or if its image might train under another name.
        needed = row_labels != ""
        if labels is None and (self.own or reading.ignore_labels):
            needed = row_splits.isin(("validation", "test")) | chooses_images
        self._check_found(table, images, needed)
        stated = zip(
            cells.index, images, row_labels, row_splits, cells[subjects[0]] if subjects else blank, strict=True
        )
        rows = [
            (found[0], Example(label, split, subject_of(subject), f"row {row:,} of {sheet}"))
            for row, found, label, split, subject in stated
            if found
        ]
        name = str(replace(sheet, path=sheet.path.relative_to(self.index.root)))
        splits_from = None
        if splits.name:
            splits_from = f"the column {splits.name!r}"
        elif own_split and own_split != split_above(sheet.path, self.index.root):
            splits_from = "the name"
        return Manifest(name, rows, labels, splits_from, subjects[0] if subjects else None)

    def _own_split(self, sheet: Sheet) -> str | None:
        """The split in the name of the sheet, of its file, or of a folder above."""
        parts = [*sheet.path.relative_to(self.index.root).with_suffix("").parts, sheet.tab or ""]
        return next(filter(None, map(split_named, reversed(parts))), None)

    def _images(self, table: _Table, splits: pd.Series) -> list[list[Path]]:
        """For each row, the images that fit it. Of several, the row's other cells and the table's place may tell."""
        beside = table.sheet.path.parent
        images = []
        for cell, split, row in zip(table.cells[table.files], splits, table.cells.to_numpy(), strict=True):
            found = self.index.find(cell)
            if len(found) > 1:
                found = [path for path in found if path.is_relative_to(beside)] or found
                found = [path for path in found if split_above(path, self.index.root) == (split or "train")] or found
                found = [path for path in found if path.parent.name in row] or found
                found = [path for path in found if path == beside / cell] or found
            images.append(found)
        return images

    def _check_found(self, table: _Table, images: list[list[Path]], needed: pd.Series) -> None:
        files = table.cells[table.files]
        missing = []
        for row, found, is_needed in zip(files.index, images, needed, strict=True):
            if len(found) > 1:
                raise InputError(
                    f"{table.place(row)} names {files[row]!r}, which fits {len(found):,} images, such as {found[0]} "
                    f"and {found[1]}: write its folder and its extension too."
                )
            if not found and is_needed:
                missing.append(row)
        if not missing:
            return
        first = f"{table.place(missing[0])} names {files[missing[0]]!r}, which is not among the images"
        if not self.reading.skip_unreadable:
            raise InputError(
                f"{first} ({len(missing):,} such row(s)): correct or delete it, or give --skip-unreadable."
            )
        self.notes.append(f"{first}. Skipped {len(missing):,} such row(s).")

    def _cub_table(self, listed: Path, flags: Path) -> _Table:
        """CUB-200 and NABirds number their images in one list, and mark the training images' numbers in another."""
        sheets = [sheet for path in (listed, flags) for sheet in read_sheets(path, self.reading.encoding)]
        if len(sheets) != 2 or any(sheet.rows.shape[1] != 2 for sheet in sheets):
            raise InputError(f"Each row of {listed} must be an id and a path, and each of {flags} an id and 1 or 0.")
        paths = dict(sheets[0].rows.to_numpy())
        cells = sheets[1].rows.set_axis(["file", "is_train"], axis=1)
        files = [paths.get(number, f"image {number}") for number in cells["file"]]
        return _Table(sheets[1], cells.assign(file=files), "file")


def merged_rows(manifests: list[Manifest]) -> dict[Path, Example]:
    """What is stated of each image, in all the rows that name it."""
    merged: dict[Path, Example] = {}
    for image, later in (row for manifest in manifests for row in manifest.rows):
        earlier = merged.setdefault(image, later)
        if earlier is later:
            continue
        for what in ("label", "split", "subject"):
            first = getattr(earlier, what)
            second = getattr(later, what)
            if first and second and first != second:
                reason = f", and {ONE_CLASS_ONLY}" if what == "label" else ""
                raise InputError(
                    f"{image} has the {what} {first!r} in {earlier.place} and {second!r} in {later.place}{reason}: "
                    "correct or delete one row, or give the table that counts as --data."
                )
        labelled = earlier if earlier.label else later
        merged[image] = labelled._replace(split=earlier.split or later.split, subject=earlier.subject or later.subject)
    return merged


def _numbers_name_images(sheet: Sheet, cells: pd.DataFrame, name: str) -> bool:
    """Numbers that count epochs or classes can pass for the names of files."""
    if not plain(name) or not _NUMBERED_IMAGES.fullmatch(plain(name)):
        return False
    lists_classes = all(cells[column].is_unique for column in cells)
    return not lists_classes or split_named(sheet.tab or sheet.path.stem) is not None


def _is_our_own(sheet: Sheet) -> bool:
    """Whether `predict` wrote this, or a run as its list of suspects. People write no confidences with decimals."""
    names = " ".join(sheet.rows.iloc[0]).split()
    if names[:2] != ["file", "label"] or not {"confidence", "label_probability"} & set(names):
        return False
    return sheet.rows.shape[1] != 3 or sheet.rows.iloc[1:, 2].str.fullmatch(r"[01][.,]\d+|1|[\d.]+(%|e-\d+)|").all()
