"""Write the API reference from the docstrings: `python recipes/reference.py > docs/api.md`."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import timm_sebow
from timm_sebow.runs.run import Result
from timm_sebow.serving.explanation import Explanation
from timm_sebow.serving.predictions import Prediction

INTRODUCTION = """# API reference

A function's keywords are its command's flags, with Python's own types: `--max-macs 4M --flip no` is
`max_macs=4_000_000, flip=False`. [The notebook](example.ipynb) shows them at work.

- `data` is [anything that `--data` takes, or data in memory](data.md#sources). A `model` is a module, a pretrained
  model's name, a run's folder, a saved model's folder or a Hub id.
- Bad input raises `ValueError`. Nothing is printed: for the log, call `logging.basicConfig(level="INFO")`.
- A function leaves your model and the process's settings as it found them. If you pass your own `accelerator`, its
  device, precision and [other settings](training.md#accelerate) hold.
- See also [`Topology`](models.md#topology) and [`BackpropForestClassifier`](tables.md#the-estimator)."""
FUNCTIONS = ("search", "train", "fit", "evaluate", "predict", "explain", "calibrate", "deploy", "export", "publish")
PARTS = ("draw", "register_sender", "mixture_loss", "select_tree", "Supernet.trace", "Supernet.set_temperature")


def documented(thing: object) -> tuple[str, dict[str, str]]:
    """A docstring's text, and the meaning of each of its arguments."""
    text, _, arguments = str(inspect.getdoc(thing)).partition("\n\nArgs:\n")
    entries = [" ".join(entry.split()).split(": ", 1) for entry in re.split(r"\n(?=    \S)", arguments) if entry]
    return text, dict(entries)


def function_section(name: str, first_listed: dict[str, str]) -> str:
    """A keyword whose default and meaning are those of an earlier function is only named.

    Args:
        first_listed: For each row of a table so far, its function. This function's new rows are added.
    """
    function = attrgetter(name)(timm_sebow)
    parameters = dict(inspect.signature(function).parameters)
    parameters.pop("self", None)
    text, meanings = documented(function)
    rows = []
    repeated: dict[str, list[str]] = {}
    for keyword, parameter in parameters.items():
        value = str(parameter.default) if isinstance(parameter.default, Path) else parameter.default
        default = "" if value is parameter.empty else f"={value!r}"
        row = f"| `{keyword}{default}` | {meanings[keyword]} |"
        owner = first_listed.setdefault(row, name)
        if owner == name:
            rows.append(row)
        else:
            repeated.setdefault(owner, []).append(f"`{keyword}`")

    places = [keyword for keyword, parameter in parameters.items() if parameter.kind != parameter.KEYWORD_ONLY]
    if len(places) < len(parameters):
        places.append("...")
    parts = [f"## {name}", f"`{name}({', '.join(places)})`", text]
    if rows:
        parts.append("\n".join(["| argument | meaning |", "|---|---|", *rows]))
    parts += [f"As for [`{owner}`](#{owner}): {', '.join(keywords)}." for owner, keywords in repeated.items()]
    return "\n\n".join(parts)


def class_section(kind: type) -> str:
    text, meanings = documented(kind)
    attributes = "\n".join(f"- `{name}`: {meaning}" for name, meaning in meanings.items())
    return f"## {kind.__name__}\n\n{text}\n\n{attributes}"


def reference() -> str:
    first_listed: dict[str, str] = {}
    functions = [function_section(name, first_listed) for name in (*FUNCTIONS, *PARTS)]
    return "\n\n".join(
        [INTRODUCTION, *functions, *map(class_section, (Result, Prediction, Explanation, timm_sebow.Trace))]
    )


if __name__ == "__main__":
    print(reference())
