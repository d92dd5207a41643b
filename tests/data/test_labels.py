"""Labels, splits and subjects from tables, lists and names, and what happens when they are in doubt."""

import json
import zipfile
from pathlib import Path

import datasets
import pandas as pd
import pytest
from PIL import Image

from timm_sebow.data.audit import doubts, overview
from timm_sebow.data.sources import archives, load_data
from timm_sebow.errors import InputError
from timm_sebow.runs.reports.rows import save_rows

LABELS = ["deer", "fox", "hare"] * 4
# Folders that are not the classes, and hold the same names.
SITES = [f"site{row // 6}/IMG_{row % 6}.jpg" for row in range(12)]
FLAT = [f"images/IMG_{row}.jpg" for row in range(12)]
FOLDERS = [f"{label}/IMG_{row}.jpg" for row, label in enumerate(LABELS)]
SPLITS = ["train"] * 9 + ["test"] * 3


@pytest.fixture
def read(tmp_path):
    """Write pictures and other files, and load them. Returns the data, and each picture's label and split."""

    def run(images, files=None, source="", **settings):
        for name, content in (dict.fromkeys(images, b"unread") | (files or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        data = load_data(str(tmp_path / source), **settings)
        found = {
            Path(file["path"]).relative_to(tmp_path).as_posix(): (data.class_names[label], name)
            for name, split in data.splits.items()
            for file, label in zip(split.images[:]["image"], split.labels, strict=True)
        }
        return data, found

    return run


def expected(images, labels=LABELS, splits=("train",) * 12):
    return dict(zip(images, zip(labels, splits, strict=False), strict=False))


def csv(sep=",", header=True, **columns):
    return pd.DataFrame(columns).to_csv(index=False, sep=sep, header=header, lineterminator="\n")


def changed(values, row, value):
    return [*values[:row], value, *values[row + 1 :]]


CLEAN = csv(file=SITES, label=LABELS)
RECORDS = [{"file_name": file, "label": label} for file, label in zip(SITES, LABELS, strict=True)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("titled.csv", f"Spring predictions, 2024\n\n{CLEAN}\nTotal,12\n"),
        ("semicolons.csv", "Predictions;\n" + csv(";", Datei=SITES, Label=LABELS, Gewicht=["1,5"] * 12)),
        ("tabs.txt", csv("\t", Photo=SITES, Class=LABELS, Note=["seen, once"] * 12)),
        ("bare.csv", csv(header=False, file=SITES, label=LABELS)),
        ("list.txt", "# path label\n" + csv(" ", header=False, file=SITES, label=LABELS)),
        ("species.csv", csv(id=range(12), path=SITES, species=LABELS, width=[64, 48] * 6)),
        ("numbered.csv", csv(file=SITES, target=[0, 1, 2] * 4, label=LABELS)),
        ("converted.csv", CLEAN.replace(".jpg", ".png")),
        ("ticks.csv", csv(file=SITES, **{name: ["x" if label == name else "" for label in LABELS] for name in LABELS})),
        ("metadata.jsonl", "\n".join(map(json.dumps, RECORDS))),
        ("records.json", json.dumps(RECORDS)),
        ("old_mac.jsonl", "\r".join(map(json.dumps, RECORDS))),
        ("all.lst", csv(" ", header=False, file=SITES, label=LABELS)),
        ("metadata.parquet", pd.DataFrame(RECORDS).to_parquet()),
        ("mapping.json", json.dumps(dict(zip(SITES, LABELS, strict=True)))),
    ],
    ids=lambda value: value[:16] if isinstance(value, str) else "",
)
def test_a_table_in_any_form_labels_the_images_and_is_named(read, name, content):
    data, found = read(SITES, {name: content})
    assert found == expected(SITES)
    assert f"of {name}. The data states no splits." in overview(data)


def test_a_workbooks_sheets_may_be_its_splits(read, tmp_path):
    table = pd.DataFrame({"File": FLAT, "Label": [1, 2, 3] * 4})
    with pd.ExcelWriter(tmp_path / "labels.xlsx", engine="openpyxl") as writer:
        pd.DataFrame({"About": ["our predictions"]}).to_excel(writer, sheet_name="notes")
        table[:9].to_excel(writer, sheet_name="Train", startrow=2)
        table[9:].to_excel(writer, sheet_name="Test", index=False)
    assert read(FLAT, {"~$labels.xlsx": "lock"})[1] == expected(FLAT, "123" * 4, SPLITS)


def test_label_studios_exports(read, tmp_path):
    images = [f"my photo {row}.jpg" for row in range(12)]
    uploads = [f"/data/upload/1/00ab34cd-my_photo_{row}.jpg" for row in range(12)]
    table = csv(annotation_id=range(12), annotator=[1, 2] * 6, animal=LABELS, id=range(12), image=uploads)
    assert read(images, {"export.csv": table})[1] == expected(images)

    (tmp_path / "export.csv").unlink()
    tasks = [
        {
            "data": {"image": f"/data/local-files/?d=photos/my%20photo%20{row}.jpg"},
            "annotations": [{"result": [{"from_name": "animal", "value": {"choices": [label]}}]}] if row < 11 else [],
        }
        for row, label in enumerate(LABELS)
    ]
    assert read(images, {"export.json": json.dumps(tasks)})[1] == expected(images[:11])


@pytest.mark.parametrize("blank", ["", "?", "unlabeled"])
def test_an_image_with_no_label_is_set_aside_with_a_line(read, blank):
    data, found = read(SITES, {"labels.csv": csv(file=SITES, label=changed(LABELS, 11, blank))})
    assert found == expected(SITES[:11])
    assert "1 image(s) that have no label" in data.notes[0] and "IMG_5.jpg" in data.notes[0]


@pytest.mark.parametrize(
    ("content", "message", "advice", "labels"),
    [
        (CLEAN + "site1/IMG_9.jpg,fox\n", "Row 14 .*IMG_9.*--skip-unreadable", {"skip_unreadable": True}, LABELS),
        (
            CLEAN.replace("fox", "Möwe").encode("cp1252"),
            "labels.csv .*--encoding",
            {"encoding": "cp1252"},
            ["deer", "Möwe", "hare"] * 4,
        ),
        (CLEAN.encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, LABELS),
        (csv(file=SITES, species=LABELS, by=["a", "b"] * 6), "--label-column", {"label_column": "species"}, LABELS),
        (csv(file=SITES, animal=LABELS), "--label-column 'animal'", {"label_column": "animal"}, LABELS),
        (
            csv(file=SITES, animal=LABELS, place=[name[:5] for name in SITES]),
            "--labels-from folders",
            {"labels_from": "folders"},
            [name[:5] for name in SITES],
        ),
    ],
    ids=["missing", "cp1252", "utf-16", "two columns", "one odd column", "folders"],
)
def test_a_table_in_doubt_stops_the_run_and_its_advice_works(read, content, message, advice, labels):
    with pytest.raises(InputError, match=message):
        read(SITES, {"labels.csv": content})
    assert read(SITES, **advice)[1] == expected(SITES, labels)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("", "is empty"),
        ("file,label\n", "has no rows"),
        (csv(file=SITES, label=[""] * 12), "has no labels in the column 'label'"),
        (CLEAN.replace("IMG", "DSC"), "labels files such as 'site0/DSC_0.jpg'"),
    ],
    ids=["empty file", "header alone", "empty column", "renamed files"],
)
def test_folders_do_not_stand_in_for_a_table_that_has_lost_its_labels(read, content, fault):
    with pytest.raises(InputError, match=f"labels.csv {fault}.*--labels-from folders if .*site0"):
        read(SITES, {"labels.csv": content})
    assert read(SITES, labels_from="folders")[0].class_names == ["site0", "site1"]


def test_a_table_of_other_or_hidden_labels_is_no_reason_to_stop(read):
    images = [*(f"train/{name}" for name in FOLDERS), "test/1.jpg"]
    tables = {
        "test.csv": "file,label\n1.jpg,\n",
        "more.csv": CLEAN.replace("IMG", "DSC"),
        "boxes.json": json.dumps({"images": [{"file_name": name} for name in images], "annotations": []}),
    }
    data, found = read(images, tables)
    assert found == expected(images[:12]) and "boxes.json, which is not a table" in " ".join(data.notes)


def test_a_lone_folder_of_images_is_no_class_and_a_column_called_subject_may_be_the_label(read):
    with pytest.raises(InputError, match="no classes"):
        read(FLAT, {"about.csv": csv(file=FLAT, subject=LABELS)})
    assert read(FLAT, label_column="subject")[1] == expected(FLAT)


def test_the_advice_on_two_columns_of_images_works(read):
    with pytest.raises(InputError, match=r"--image-column with one of \['before', 'after'\]"):
        read(FLAT, {"pairs.csv": csv(before=FLAT[::-1], after=FLAT, label=LABELS)})
    assert read(FLAT, image_column="after")[1] == expected(FLAT)


def test_a_missing_file_is_not_taken_for_its_namesake_in_another_folder(read):
    with pytest.raises(InputError, match=r"Row 13 .*not among the images"):
        read(SITES[:11], {"labels.csv": CLEAN})


@pytest.mark.parametrize(
    "content",
    [
        csv(file=FLAT, label=changed(LABELS, 4, "deer;fox")),
        csv(file=FLAT, labels=changed(LABELS, 4, "deer fox")),
        csv(file=FLAT, choice=changed(LABELS, 4, '{"choices": ["deer", "fox"]}')),
        csv(file=FLAT, label=LABELS).replace("IMG_4.jpg,fox", "IMG_4.jpg,fox,deer"),
        csv(file=changed(FLAT, 4, FLAT[0]), label=LABELS),
        csv(file=FLAT, deer=changed([1, 0, 0] * 4, 4, 1), fox=[0, 1, 0] * 4, hare=[0, 0, 1] * 4, id=range(12)),
    ],
    ids=["semicolon", "space", "choices", "third cell", "two rows", "two ticks"],
)
def test_several_labels_for_one_image_are_refused_as_such(read, content):
    with pytest.raises(InputError, match=r"[Rr]ow 6 .*one class only") as raised:
        read(FLAT, {"labels.csv": content})
    assert "--label-column" not in str(raised.value)


@pytest.mark.parametrize("labels", [LABELS, ["0", "1", "2"] * 4])
def test_a_table_and_class_folders_must_agree(read, labels):
    assert read(FOLDERS, {"labels.csv": csv(file=FOLDERS, label=labels, split=SPLITS)})[1] == expected(
        FOLDERS, splits=SPLITS
    )
    corrected = changed(labels, 0, labels[1])
    with pytest.raises(InputError, match=r"IMG_0.jpg is 'deer' by the folders.* row 2 "):
        read(FOLDERS, {"labels.csv": csv(file=FOLDERS, label=corrected, split=SPLITS)})
    assert read(FOLDERS, labels_from="folders")[1] == expected(FOLDERS, splits=SPLITS)
    assert read(FOLDERS, label_column="label")[1] == expected(FOLDERS, corrected, SPLITS)


def test_a_folder_for_each_patient_is_not_a_class_for_each(read):
    images = [f"p{row % 6}/IMG_{row}.jpg" for row in range(12)]
    assert read(images, {"labels.csv": csv(file=images, diagnosis=LABELS)})[1] == expected(images)


def test_a_table_may_label_only_the_split_that_has_no_class_folders(read):
    images = [f"train/{name}" for name in FOLDERS[:9]] + [f"test/{row}.jpg" for row in range(3)]
    assert read(images, {"answers.csv": csv(file=images[9:], label=LABELS[9:])})[1] == expected(images, splits=SPLITS)


def test_tables_that_give_no_labels_leave_the_folders_alone(read):
    images = [f"{label}/{row}.jpg" for row, label in enumerate(LABELS)]
    others = {
        "sizes.csv": csv(file=images, width=[64, 48] * 6, photographer=["Ann", "Bo"] * 6),
        "classes.csv": csv(id=range(3), name=LABELS[:3]),
        "history.csv": csv(epoch=range(12), loss=[1, 2] * 6),
        "sources.txt": "".join(f"{name} CC-BY by Ann, number {row}\n" for row, name in enumerate(images)),
        "deer/boxes.txt": "0.jpg 1 2 30 40\n3.jpg 1 5 30 44\n6.jpg 2 5 31 44\n",
        "notes.txt": "Bäume, 3 Stück".encode("cp1252"),
        "settings.json": '{"size": 3}',
    }
    assert read(images, others)[1] == expected(images)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_our_own_files_are_labels_only_if_named_as_the_data(read, tmp_path, name):
    answers = changed(LABELS, 0, "fox")
    rows = [{"file": file, "label": label, "confidence": 0.8} for file, label in zip(FOLDERS, answers, strict=True)]
    save_rows(rows, name[4:], tmp_path / name)
    suspects = "file,label,suggested,label_probability,suggested_probability\nhare/IMG_0.jpg,hare,deer,0.1,0.8\n"
    run = {"runs/pets/checkpoints/run.json": "{}", "runs/pets/tree.png": "", "runs/pets/suspects.csv": suspects}
    data, found = read(FOLDERS, run | {"copied.csv": suspects})
    assert found == expected(FOLDERS) and name in " ".join(data.notes)
    assert read(FOLDERS, source=name)[1] == expected(FOLDERS, answers)


@pytest.mark.parametrize(
    ("column", "values", "held"),
    [
        ("is_valid", [False] * 9 + [True] * 3, "validation"),
        ("is_training_image", [1] * 9 + [0] * 3, "test"),
        ("Usage", ["Training"] * 9 + ["PublicTest"] * 3, "test"),
        ("split", [""] * 9 + ["holdout"] * 3, "test"),
    ],
)
def test_held_out_rows_are_held_out_in_every_kind_of_table(read, tmp_path, column, values, held):
    frame = pd.DataFrame({"image": FLAT, "label": LABELS, column: values})
    data, found = read(FLAT, {"labels.csv": frame.to_csv(index=False)})
    assert found == expected(FLAT, splits=["train"] * 9 + [held] * 3)
    for read_data in (data, load_data(frame), load_data(datasets.Dataset.from_dict(frame.to_dict("list")))):
        assert {name: len(split) for name, split in read_data.splits.items()} == {"train": 9, held: 3}
        assert f"Splits are from the column {column!r}" in overview(read_data)


@pytest.mark.parametrize(
    "column",
    [
        {"split": changed(SPLITS, 2, "")},
        {"portion": changed(SPLITS, 2, "trian")},
        {"is_valid": changed([0] * 9 + [1] * 3, 2, "maybe")},
        {"split": changed(SPLITS, 2, "test"), "is_train": [1] * 9 + [0] * 3},
    ],
)
def test_an_odd_split_cell_stops_the_run_and_is_named(read, column):
    with pytest.raises(InputError, match="Row 4 of"):
        read(FLAT, {"labels.csv": csv(file=FLAT, label=LABELS, **column)})


def test_a_table_cannot_train_on_a_test_folder(read):
    images = [f"{split}/IMG_{row}.jpg" for row, split in enumerate(SPLITS)]
    with pytest.raises(InputError, match="in a test folder, and row 11"):
        read(images, {"labels.csv": csv(file=images, label=LABELS, split=["train"] * 12)})


@pytest.mark.parametrize(
    "lists",
    [
        {
            "images.txt": "".join(f"{row + 1} {name}\n" for row, name in enumerate(FOLDERS)),
            "train_test_split.txt": "".join(f"{row + 1} {int(row < 9)}\n" for row in range(12)),
            "classes.txt": "1 deer\n2 fox\n3 hare\n",
        },
        {"meta/train.txt": "\n".join(FOLDERS[:9]).replace(".jpg", ""), "meta/test.txt": "\n".join(FOLDERS[9:])},
        {"test.txt": csv(" ", header=False, file=FOLDERS[9:], label=range(3))},
    ],
    ids=["CUB-200", "Food-101", "test alone"],
)
def test_lists_hold_out_images_of_class_folders(read, lists):
    images = [f"images/{name}" for name in FOLDERS]
    assert read(images, lists)[1] == expected(images, splits=SPLITS)


def test_lists_of_a_path_and_a_label(read):
    images = [f"my images/a {row}.jpg" for row in range(12)]
    lines = [f"{name} {row % 3}\n" for row, name in enumerate(images)]
    lists = {"train.txt": "".join(lines[:9]), "test.txt": "".join(lines[9:])}
    assert read(images, lists)[1] == expected(images, "012" * 4, SPLITS)


@pytest.mark.parametrize(
    "pattern", ["train/{label}.{row}.jpg", "images/{label}_{row}.jpg", "{label} ({row}).png", "{row}-{label}.jpg"]
)
def test_labels_in_file_names_without_the_masks(read, pattern):
    labels = ["Maine_Coon", "pug", "red fox"] * 4
    images = [pattern.format(label=label, row=row) for row, label in enumerate(labels)]
    masks = [f"annotations/trimaps/{Path(name).stem}.png" for name in images]
    data, found = read(images + masks)
    assert found == expected(images, labels)
    assert "the files' names" in overview(data) and "12 mask(s)" in data.notes[0]


def test_cameras_names_are_no_labels_and_masks_and_labels_may_be_classes(read, tmp_path):
    with pytest.raises(InputError, match="no classes"):
        read([f"a/{camera}_{row}.jpg" for camera in ("IMG", "DSC") for row in range(3)], source="a")
    classes = ["label", "mask", "no_label", "no_mask"]
    assert read([f"b/{name}/0.jpg" for name in classes], source="b")[0].class_names == classes


@pytest.mark.parametrize("folder", ["no_label", "Unlabelled/may", "to sort"])
def test_a_folder_of_unlabelled_images_is_set_aside_with_a_line(read, folder):
    data, found = read([*FOLDERS, f"{folder}/1.jpg"])
    assert found == expected(FOLDERS) and "Set aside 1 image(s)" in data.notes[0]


def test_no_advice_makes_classes_of_splits(read, tmp_path):
    with pytest.raises(InputError, match="add a table") as flat:
        read(["a/train/1.jpg", "a/test/1.jpg"], source="a")
    with pytest.raises(InputError, match="rename it train, validation or test") as odd_name:
        read([f"b/{split}/{name}" for split in ("train", "holdout") for name in FOLDERS[:3]], source="b")
    assert "--top-folders" not in f"{flat.value} {odd_name.value}"
    with pytest.raises(InputError, match=r"no part of the data, give \S+train as --data"):
        read([f"c/train/{name}" for name in FOLDERS] + ["c/extra/1.jpg"], source="c")
    assert read([], source="c/train")[0].class_names == LABELS[:3]


@pytest.mark.parametrize("kind", ["csv", "frame", "dataset", "parquet"])
def test_stated_subjects_hold_across_splits_and_are_never_the_label(read, tmp_path, kind):
    lesions = ["a", "a", "b", "", "", "c", "c", "d", "d", "a", "", "e"]
    frame = pd.DataFrame({"image": FLAT, "Lesion ID": lesions, "label": LABELS, "split": SPLITS, "id": [0, 1] * 6})
    frame.to_parquet(tmp_path / "table.parquet")
    read([f"set/{name}" for name in FLAT], {"set/t.csv": frame.rename(columns={"label": "dx"}).to_csv()}, "set")
    source = {
        "csv": str(tmp_path / "set"),
        "frame": frame,
        "dataset": datasets.Dataset.from_dict(frame.to_dict("list")),
        "parquet": str(tmp_path / "table.parquet"),
    }[kind]

    def subjects(data):
        numbers = {}
        return [[numbers.setdefault(own, len(numbers)) for own in split.subjects] for split in data.splits.values()]

    data = load_data(source)
    assert data.class_names == LABELS[:3] and "Subjects are from the column 'Lesion ID'" in overview(data)
    assert subjects(data) == [[0, 0, 1, 2, 3, 4, 4, 5, 5], [0, 6, 7]]
    assert "1 test image(s) have the 'Lesion ID' of a training image" in next(doubts(data))
    assert subjects(load_data(source, subject_column="id")) == [[0, 1] * 4 + [0], [1, 0, 1]]
    with pytest.raises(InputError, match=r"no column 'who': pass --subject-column with one of .*'Lesion ID'"):
        load_data(source, subject_column="who")


def test_subjects_beside_class_folders(read):
    assert read(FOLDERS)[0].splits["train"].subjects is None
    with pytest.raises(InputError, match="--subject-column needs a table"):
        read(FOLDERS, subject_column="patient_id")
    with pytest.raises(InputError, match="no column 'patient_id'"):
        load_data([("a.jpg", "deer")], subject_column="patient_id")
    data, found = read(FOLDERS, {"people.csv": csv(file=FOLDERS, patient_id=[row % 6 for row in range(12)])})
    assert found == expected(FOLDERS) and len(set(data.splits["train"].subjects)) == 6
    # Here the people are the classes.
    data, _ = read(FOLDERS, {"people.csv": csv(file=FOLDERS, patient_id=[7, 8, 9] * 4)})
    assert data.splits["train"].subjects is None and "one value for each class" in data.notes[0]


def test_rows_with_no_label_are_set_aside_in_memory_too():
    frame = pd.DataFrame({"image": FLAT[:3], "label": [1, None, 2]})
    for source in (frame, datasets.Dataset.from_dict(frame.to_dict("list"))):
        data = load_data(source)
        assert data.class_names == ["1", "2"] and "Set aside 1 image(s)" in data.notes[0]


def test_the_command_passes_the_flags_on_and_says_where_the_labels_are_from(sebow, tmp_path):
    for name in SITES:
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.effect_noise((8, 8), 50).save(tmp_path / "data" / name)
    table = csv(file=[*SITES, "gone.jpg"], label=[*LABELS, "fox"], who=[*range(12), 0]).replace("fox", "Möwe")
    (tmp_path / "data" / "labels.csv").write_bytes(table.encode("cp1252"))
    flags = ["--encoding", "cp1252", "--subject-column", "who", "--skip-unreadable", "--output", tmp_path / "run"]
    printed = sebow("train", "--data", tmp_path / "data", "--width", 4, "--epochs", 1, *flags)
    assert "Labels are from the column 'label' of labels.csv" in printed
    assert "Möwe" in printed and "the column 'who'" in printed


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return tmp_path / "cache" / "timm-sebow"


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("encoding", ["cp932", "utf-8"])
def test_unmarked_names_in_a_zip_are_utf8_unless_the_encoding_is_given(tmp_path, cache, encoding):
    # In cp932, the second byte of ソ is that of a backslash.
    names = {letter * len(name.encode(encoding)): name for letter, name in zip("AB", ["ソース", "机上"], strict=True)}
    archive = write_zip(tmp_path / "a.zip", {f"{stand_in}\\1.jpg": "x" for stand_in in names})
    for stand_in, name in names.items():
        archive.write_bytes(archive.read_bytes().replace(stand_in.encode(), name.encode(encoding)))
    if encoding != "utf-8":
        with pytest.raises(InputError, match="--encoding"):
            load_data(str(archive))
    assert load_data(str(archive), encoding=encoding).class_names == ["ソース", "机上"]


def test_a_zip_that_is_too_large_damaged_or_unusable_leaves_nothing(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 10**5)
    large = write_zip(tmp_path / "large.zip", {"a/1.jpg": bytes(10**6), "b/1.jpg": "x"})
    unusable = write_zip(tmp_path / "unusable.zip", {"1.jpg": "x"})
    damaged = write_zip(tmp_path / "damaged.zip", {"a/1.jpg": "x", "b/1.jpg": "y"})
    damaged.write_bytes(damaged.read_bytes().replace(b"b/1.jpg", b"b/2.jpg", 1))
    for archive, message in {large: "limit is 50 times", unusable: "no classes", damaged: "Cannot unpack"}.items():
        with pytest.raises(InputError, match=message):
            load_data(str(archive))
        assert not list(cache.glob("*"))


def test_a_run_that_fails_removes_the_zip_that_it_unpacked_and_no_other(tmp_path, cache, refused):
    archive = write_zip(tmp_path / "junk.zip", {f"{label}/{row}.jpg": str(row) for row, label in enumerate(LABELS)})
    command = ["train", "--data", archive, "--width", 4, "--output", tmp_path / "run"]
    assert "0.jpg" in refused(*command) and not list(cache.glob("*"))
    load_data(str(archive))
    assert "0.jpg" in refused(*command) and len(list(cache.glob("*"))) == 1


@pytest.mark.parametrize("mask", ["mask/{label}/{row}.png", "masks/IMG_{row}.png", "{label}/Masks/IMG_{row}_gt.png"])
def test_a_folder_of_masks_is_no_class(read, mask):
    is_mirrored = mask.startswith("mask/")
    images = [f"{label}/{row // 3}.jpg" for row, label in enumerate(LABELS)] if is_mirrored else FOLDERS
    masks = [mask.format(label=label, row=row // 3 if is_mirrored else row) for row, label in enumerate(LABELS)]
    data, found = read(images + [name for name, label in zip(masks, LABELS, strict=True) if label != "deer"])
    assert found == expected(images) and "8 mask(s)" in data.notes[0]


FIFTYONE = json.dumps({"classes": LABELS[:3], "labels": {f"IMG_{row}": row % 3 for row in range(12)}})


@pytest.mark.parametrize(
    ("images", "files", "source", "message"),
    [
        (["train/a1.jpg", "train/b2.jpg"], {"train.csv": "Image,Id\na1.jpg,x\nb2.jpg,y"}, "", "train.csv.*--label-col"),
        (FLAT, {"splits/a.csv": csv(image=FLAT, label=LABELS)}, "splits/a.csv", "put it in a folder that holds all"),
        (
            [*(f"train/{name}" for name in FOLDERS), "val/v1.jpg", "val/v2.jpg"],
            {"val_boxes.csv": "ImageId,PredictionString\nv1,deer 0 3 9 9\nv2,fox 1 3 9 9"},
            "",
            "val_boxes.csv.*--labels-from folders",
        ),
        (FLAT, {"labels.json": FIFTYONE}, "", "labels.json.*column of the images' file names and a column of labels"),
        (["a/1.dcm", "b/2.dcm", "cover.png"], {}, "", "DICOM"),
        ([], {"a/IM001": bytes(128) + b"DICM"}, "", "DICOM"),
        (["train-000.tar", "train-001.tar"], {}, "", "Tar shards"),
        (["all.tar.gz"], {}, "all.tar.gz", "Tar shards"),
        (["a/1.npy", "b/2.npy"], {}, "", r"2 file\(s\) there are no images, such as \S+npy"),
    ],
    ids=["label called id", "subfolder", "boxes", "FiftyOne", "dcm", "bare DICOM", "shards", "tar", "other"],
)
def test_a_refusal_names_what_it_found(read, images, files, source, message):
    with pytest.raises(InputError, match=message):
        read(images, files, source)
