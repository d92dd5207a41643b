"""JSON as rows of text: JSON Lines, a list of records, a mapping of files and labels, and Label Studio's exports."""

import io
import json
import math
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError


def json_rows(path: Path, text: str) -> Iterator[tuple[int, list[str]]]:
    """The keys as row 0, and then the records, numbered from 1. JSON that holds no records has no rows."""
    records = {number: _flattened(record) for number, record in _values(path, text) if isinstance(record, dict)}
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    yield 0, keys
    for number, record in records.items():
        yield number, [as_cell(record.get(key)) for key in keys]


def plain_value(value: object) -> object:
    """Tensors, arrays, tuples and sets as Python's numbers and lists."""
    if isinstance(value, tuple | set):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value


def as_cell(value: object) -> str:
    """A value as a table would hold it. A list of one is that one, and a longer list stays JSON."""
    value = plain_value(value)
    if isinstance(value, dict) and list(value) == ["choices"]:
        value = value["choices"]
    if isinstance(value, list) and len(value) <= 1:
        return as_cell(value[0]) if value else ""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _values(path: Path, text: str) -> list[tuple[int, object]]:
    if path.suffix.lower() != ".json":
        lines = enumerate(io.StringIO(text, newline=None), start=1)
        return [(number, _parsed(line, f"Row {number:,} of {path}")) for number, line in lines if line.strip()]
    whole = _parsed(text, str(path))
    if isinstance(whole, dict):  # Its keys are the files.
        whole = [{"file": key} | (own if isinstance(own, dict) else {"label": own}) for key, own in whole.items()]
    return list(enumerate(whole, start=1)) if isinstance(whole, list) else []


def _parsed(text: str, place: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not valid JSON ({error}): correct it.") from error


def _flattened(record: dict[str, object]) -> dict[str, object]:
    """A task of Label Studio's as its data and what its annotators chose. Any other record stays as it is."""
    data = record.get("data")
    annotations = record.get("annotations")
    if not isinstance(data, dict) or not isinstance(annotations, list):
        return record
    chosen: dict[str, list[str]] = {}
    for annotation in annotations:
        if not isinstance(annotation, dict) or annotation.get("was_cancelled"):
            continue
        for result in annotation.get("result") or []:
            if isinstance(result, dict) and isinstance(result.get("value"), dict) and "choices" in result["value"]:
                choices = chosen.setdefault(str(result.get("from_name", "choice")), [])
                choices += [choice for choice in result["value"]["choices"] if choice not in choices]
    return data | chosen
