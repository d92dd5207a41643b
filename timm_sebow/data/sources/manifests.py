"""What tables of file names say of the images: their labels, their splits and their subjects."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from ...errors import InputError
from ..listing import WORKBOOK_SUFFIXES, has_image_extension
from ..reading import Reading
from ..splits import fold, split_above, split_named
from ..tables import SAMPLED_LINES, Sheet, plain, read_sheets
from .file_index import FileIndex
from .label_columns import (
    LABEL_NAMES,
    ONE_CLASS_ONLY,
    Labels,
    column_labels,
    find_labels,
    one_to_one,
    usual_label_columns,
)
from .roles import named, no_such_column, stated_splits, subject_columns, subject_of

_IMAGE_NAMES = ("image", "img", "file", "filename", "fname", "path", "filepath", "imagepath", "imageid", "name", "id")
_NUMBERED_IMAGES = re.compile(r"(image|img|file|photo|picture)?(id|name|no|nr|number)?|1")
_FILE_OF_LABELS = re.compile("label|annotation|metadata|train", re.I)
# Files with these suffixes are often no tables at all.
_FREE_FORMS = (".txt", ".json")


@dataclass(frozen=True)
class Statement:
    """What one row says of one image. What it leaves open is None."""

    image: Path
    label: str | None
    split: str | None
    subject: str | None
    sheet: Sheet
    row: int

    @property
    def place(self) -> str:
        return f"row {self.row:,} of {self.sheet}"

    def split_in(self, by_folder: str | None) -> str | None:
        """The image's split, given its folder's. A row may hold out a training image, but not the reverse."""
        if self.split == "train" and by_folder not in (None, "train"):
            raise InputError(
                f"{self.image} is in a {by_folder} folder, and {self.place} makes it a training image: correct the "
                "row, or move the image."
            )
        return self.split or by_folder


@dataclass(frozen=True)
class Manifest:
    """
    Args:
        name: The table's path within the data.
        splits_from: What in the table states the splits, if anything does, as words that precede "of".
    """

    name: str
    statements: list[Statement]
    labels: Labels | None = None
    splits_from: str | None = None
    subject_column: str | None = None


@dataclass(frozen=True)
class _Table:
    """A sheet that names images, in its column `files`."""

    sheet: Sheet
    header: int | None
    cells: pd.DataFrame
    files: str

    def place(self, row: int) -> str:
        return f"Row {row:,} of {self.sheet}"


@dataclass
class ManifestReader:
    """
    Args:
        own_labels: The class that each image has by its folder or its name, if that gives any.
        was_named: The user gave the table as the data, so it is used whoever wrote it.
        notes: Is added to.
        passed_over: Is added to: text files that turned out to be no tables.
        broken: Is added to: what is wrong with each table that is meant to label the training images, and labels none.
    """

    index: FileIndex
    reading: Reading
    own_labels: Mapping[Path, str] | None
    was_named: bool
    notes: list[str] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)

    def read(self, paths: list[Path]) -> list[Manifest]:
        """The tables that say something of the images. An error in one that names them is raised."""
        manifests = []
        for flags in [path for path in paths if path.name == "train_test_split.txt"]:
            listed = flags.with_name("images.txt")
            if listed in paths:
                manifests.append(self._read_cub(listed, flags))
                paths = [path for path in paths if not path.is_relative_to(flags.parent) or path.suffix != ".txt"]

        tables = [table for path in paths for table in self._tables_in(path)]
        self._check_given_columns(tables)
        some_have_labels = any(usual_label_columns(table.cells) for table in tables)
        for table in tables:
            manifest = self._manifest(table, some_have_labels)
            if manifest is not None:
                manifests.append(manifest)
            elif not self.reading.ignore_labels:
                self.notes.append(f"Ignored {table.sheet}, which gives no labels, splits or subjects for its images.")
        return manifests

    def _check_given_columns(self, tables: list[_Table]) -> None:
        columns = list(dict.fromkeys(name for table in tables for name in table.cells))
        given = {"image": self.reading.image_column, "label": self.reading.label_column}
        given["subject"] = self.reading.subject_column
        for role, name in given.items():
            if name is None or any(named(name, table.cells) for table in tables):
                continue
            if tables:
                raise no_such_column(role, name, columns)
            raise InputError(
                f"--{role}-column needs a table, and none in {self.index.root} has such a column and the images' names."
            )

    def _tables_in(self, path: Path) -> list[_Table]:
        if not self.was_named and "submission" in path.name.lower():
            self.notes.append(f"Ignored {path}, as a sample of a competition's answers.")
            return []
        try:
            sheets = read_sheets(path, self.reading.encoding)
        except InputError:
            if self.was_named or path.suffix.lower() in WORKBOOK_SUFFIXES or self.index.mentioned_in(path):
                raise
            sheets = []
        if not self.was_named and any(map(_is_our_own, sheets)):
            self.notes.append(f"Ignored {path}, which holds a model's answers. To learn from it, give it as --data.")
            return []
        tables = [table for table in map(self._table, sheets) if table]
        if tables:
            return tables
        if not sheets and _FILE_OF_LABELS.search(path.name) and path.suffix.lower() not in _FREE_FORMS:
            self.broken.append(f"{path} is empty")
        if path.suffix.lower() not in _FREE_FORMS:
            self.notes.append(f"Ignored {path}, which names none of the images.")
        elif self.index.mentioned_in(path):
            self.notes.append(f"Ignored {path}, which is not a table with a row for each image.")
        else:
            self.passed_over.append(path)
        return []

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
        return _Table(sheet, header, cells, files)

    def _note_lost_labels(self, sheet: Sheet, cells: pd.DataFrame) -> None:
        """For a table that names none of the images, as after a failed export or a renaming of the files."""
        label_columns = usual_label_columns(cells)
        if not label_columns or self._own_split(sheet) not in (None, "train"):
            return
        if cells.empty:
            self.broken.append(f"{sheet} has no rows")
            return
        own_classes = {fold(label) for label in (self.own_labels or {}).values()}
        if own_classes & {fold(label) for label in cells[label_columns[0]].unique()}:
            return  # It is of other images of the same classes.
        first_file = next(filter(has_image_extension, cells.iloc[0]), None)
        if first_file:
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
            found = filled[[bool(self.index.find(cell)) for cell in filled]]
            mostly_found = 2 * len(found) > len(filled)
            if filled.str.isdigit().all():
                if mostly_found and _numbers_name_images(sheet, cells, name):
                    numbered.append(name)
            elif mostly_found or (len(found) and 2 * sum(map(has_image_extension, filled)) > len(filled)):
                worded.append(name)
            elif plain(name) in _IMAGE_NAMES and any(map(self.index.find, cells[name])):
                worded.append(name)  # Only a few of the table's images are here.

        names = worded or numbered
        # A column of classes can pass for one of files, if each class has a picture of its name.
        names = [name for name in names if 2 * cells[name].nunique() > len(cells)] or names
        if len(names) <= 1:
            return names[0] if names else None
        targets = {name: [tuple(self.index.find(cell)) for cell in sample[name]] for name in names}
        best = min(names, key=lambda name: sum(len(found) != 1 for found in targets[name]))
        for name in names:
            pairs = zip(targets[best], targets[name], strict=True)
            if any(ours and theirs and not set(ours) & set(theirs) for ours, theirs in pairs):
                raise InputError(
                    f"Cannot tell which column of {sheet} names the images: pass --image-column with one of {names}."
                )
        return best

    def _manifest(self, table: _Table, some_have_labels: bool) -> Manifest | None:
        reading = self.reading
        cells = table.cells
        given_label = named(reading.label_column, cells) if reading.label_column else None
        label_columns = [given_label] if given_label else usual_label_columns(cells)
        subjects = subject_columns(cells, reading.subject_column, taken=[table.files, *label_columns])
        others = cells.drop(columns=[table.files, *subjects])
        splits = stated_splits(others.drop(columns=label_columns, errors="ignore"), bool(label_columns), table.place)
        own_split = self._own_split(table.sheet)
        row_splits = splits.values.mask(splits.values == "", own_split or "")
        images = self._images(table, row_splits)

        if reading.ignore_labels or reading.labels_from or (reading.label_column and not given_label):
            labels = None
        elif given_label:
            labels = column_labels(cells, given_label, table.place, sure=True)
        else:
            labels = self._found_labels(table, others.drop(columns=splits.columns), images, some_have_labels)
        if labels is not None and (labels.values == "").all():
            if own_split in (None, "train"):
                self.broken.append(f"{table.sheet} has no labels in {labels}")
            labels = None
        chooses_images = reading.ignore_labels and self.was_named
        if labels is None and not (splits.columns or own_split or subjects or chooses_images):
            return None

        blank = pd.Series("", index=cells.index)
        row_labels = blank if labels is None else labels.values
        row_subjects = cells[subjects[0]] if subjects else blank
        # A row that is lost matters if it has a label, or if its image might train under another name.
        needed = row_labels != ""
        if labels is None and (self.own_labels is not None or reading.ignore_labels):
            needed = row_splits.isin(("validation", "test")) | chooses_images
        self._check_found(table, images, needed)
        rows = zip(cells.index, images, row_labels, row_splits, row_subjects, strict=True)
        statements = [
            Statement(found[0], label or None, split or None, subject_of(subject), table.sheet, row)
            for row, found, label, split, subject in rows
            if len(found) == 1
        ]
        name = self._name(table.sheet)
        splits_from = "the name" if own_split else None
        if splits.columns:
            splits_from = str(splits)
        return Manifest(name, statements, labels, splits_from, subjects[0] if subjects else None)

    def _found_labels(
        self, table: _Table, candidates: pd.DataFrame, images: list[list[Path]], some_have_labels: bool
    ) -> Labels | None:
        folders = None
        if self.own_labels is not None:
            own = [self.own_labels.get(found[0], "") if found else "" for found in images]
            folders = pd.Series(own, index=candidates.index) if any(own) else None
        # A second column of the files' names is no label either.
        files = table.cells[table.files]
        repeats_files = [
            name for name in candidates if one_to_one(files, candidates[name]) and self._names_images(candidates[name])
        ]
        candidates = candidates.drop(columns=repeats_files)
        return find_labels(candidates, str(table.sheet), table.place, folders, table.header is None, some_have_labels)

    def _names_images(self, column: pd.Series) -> bool:
        return all(not cell.isdigit() and self.index.find(cell) for cell in column.head(10))

    def _name(self, sheet: Sheet) -> str:
        name = sheet.path.relative_to(self.index.root).as_posix()
        return name if sheet.tab is None else f"{name} (sheet {sheet.tab!r})"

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
                found = self.index.in_folders(found, row) or found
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
        if not self.reading.skip_missing:
            raise InputError(
                f"{first} ({len(missing):,} such row(s)): correct or delete it, or give --skip-unreadable."
            )
        self.notes.append(f"{first}. Skipped {len(missing):,} such row(s).")

    def _read_cub(self, listed: Path, flags: Path) -> Manifest:
        """CUB-200 and NABirds number their images in one list, and mark the training images' numbers in another."""
        sheets = [sheet for path in (listed, flags) for sheet in read_sheets(path, self.reading.encoding)]
        if len(sheets) != 2 or any(sheet.rows.shape[1] != 2 for sheet in sheets):
            raise InputError(f"Each row of {listed} must be an id and a path, and each of {flags} an id and 1 or 0.")
        paths = dict(sheets[0].rows.to_numpy())
        ids, is_training = (sheets[1].rows[place] for place in sheets[1].rows)
        cells = pd.DataFrame(
            {"file": [paths.get(number, f"image {number}") for number in ids], "is_train": is_training}
        )
        manifest = self._manifest(_Table(sheets[1], 0, cells, "file"), some_have_labels=True)
        if manifest is None:
            raise InputError(f"Each row of {flags} must be an id, and 1 for a training image or 0 for a test image.")
        return Manifest(manifest.name, manifest.statements, splits_from="the ticks")


def merged_statements(manifests: list[Manifest]) -> dict[Path, Statement]:
    """One statement for each image, from all the rows that name it."""
    merged: dict[Path, Statement] = {}
    for later in (statement for manifest in manifests for statement in manifest.statements):
        earlier = merged.setdefault(later.image, later)
        if earlier is later:
            continue
        for what in ("label", "split", "subject"):
            first = getattr(earlier, what)
            second = getattr(later, what)
            if first and second and first != second:
                reason = f", and {ONE_CLASS_ONLY}" if what == "label" else ""
                other_way = "" if earlier.sheet.path == later.sheet.path else ", or move one table out of the data"
                raise InputError(
                    f"{later.image} has the {what} {first!r} in {earlier.place} and {second!r} in {later.place}"
                    f"{reason}: correct or delete one row{other_way}."
                )
        merged[later.image] = replace(
            earlier if earlier.label else later,
            split=earlier.split or later.split,
            subject=earlier.subject or later.subject,
        )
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
    if names[:3] == ["file", "label", "suggested"]:
        return "label_probability" in names
    if names[:3] != ["file", "label", "confidence"]:
        return False
    if "route" in names or sheet.rows.shape[1] < 3:
        return True
    confidences = sheet.rows.iloc[1:, 2]
    return bool(confidences.str.fullmatch(r"[01][.,]\d+|1|[\d.]+%|[\d.]+e-\d+|").all())
