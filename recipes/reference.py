"""Write the API reference from the docstrings: `python recipes/reference.py > docs/api.md`."""

import inspect
import re
from collections.abc import Callable
from dataclasses import fields
from typing import get_args

import timm_sebow
from timm_sebow.config.base import Config
from timm_sebow.config.fit import FitConfig
from timm_sebow.config.models import EvaluateConfig, ExportConfig, PredictConfig
from timm_sebow.config.runs import RunConfig
from timm_sebow.config.training import SearchConfig, TrainConfig, TrainingConfig
from timm_sebow.explaining.explanation import Explanation
from timm_sebow.inference.predictions import Prediction
from timm_sebow.runs.result import Result

INTRODUCTION = """# API reference

A function's keywords are its command's flags, with Python's own types: `--max-macs 4M --flip no` is
`max_macs=4_000_000, flip=False`. [The notebook](example.ipynb) shows them at work.

- `data` is [anything that `--data` takes, or data in memory](data.md#sources). A `model` is a module, a pretrained
  model's name, a run's folder, a saved model's folder or a Hub id.
- Bad input raises `ValueError`. Nothing is printed: for the log, call `logging.basicConfig(level="INFO")`.
- A function leaves your model and the process's settings as it found them. If you pass your own `accelerator`, its
  device, precision and [other settings](training.md#accelerate) hold.
- See also [`Topology`](models.md#topology) and [`BackpropForestClassifier`](tables.md#the-estimator)."""
CONFIGS: dict[str, tuple[type[Config], type[Config]]] = {
    "fit": (FitConfig, RunConfig),
    "search": (SearchConfig, TrainingConfig),
    "train": (TrainConfig, TrainingConfig),
    "evaluate": (EvaluateConfig, RunConfig),
    "predict": (PredictConfig, EvaluateConfig),
    "export": (ExportConfig, EvaluateConfig),
}


def keywords(config: type[Config], base: type[Config] | None = None, only: set[str] | None = None) -> str:
    """A table of the config's fields, in which those that are as in `base` are only named."""
    docs = config.docs()
    shared = base.docs() if base else {}
    defaults = {field.name: field.default for field in fields(config)}
    names = [name for name in defaults if name != "data" and (only is None or name in only)]
    rows = [f"| `{name}={defaults[name]!r}` | {docs[name]} |" for name in names if docs[name] != shared.get(name)]
    named = ", ".join(f"`{name}`" for name in names if docs[name] == shared.get(name))
    return "\n".join(["| keyword | meaning |", "|---|---|", *rows, *([f"\nAs above: {named}."] if named else [])])


def keyword_names(function: Callable[..., object]) -> set[str]:
    """With those of its `**settings: Unpack[...]`."""
    names: set[str] = set()
    for parameter in inspect.signature(function).parameters.values():
        unpacked = parameter.kind == parameter.VAR_KEYWORD
        names.update(get_args(parameter.annotation)[0].__annotations__ if unpacked else [parameter.name])
    return names


def described(thing: object) -> str:
    text, _, arguments = str(inspect.getdoc(thing)).partition("\n\nKeywords:")[0].partition("\n\nArgs:\n")
    entries = (" ".join(entry.split()).split(": ", 1) for entry in re.split(r"\n(?=    \S)", arguments) if entry)
    return "\n".join([text, "", *(f"- `{name}`: {meaning}" for name, meaning in entries)]).strip()


def reference() -> str:
    parts = [INTRODUCTION, "## Keywords of every run", keywords(RunConfig)]
    for name in (*CONFIGS, "explain", "calibrate", "deploy", "publish"):
        function = getattr(timm_sebow, name)
        parameters = inspect.signature(function).parameters
        if name == "search":
            parts += ["## Keywords of search and train", keywords(TrainingConfig, RunConfig)]
        places = [key for key, parameter in parameters.items() if parameter.kind == parameter.POSITIONAL_OR_KEYWORD]
        parts += [
            f"## {name}",
            f"`{name}({', '.join(places)}{', ...' * (len(places) < len(parameters))})`",
            described(function),
        ]
        if name in CONFIGS:
            config, base = CONFIGS[name]
            parts.append(keywords(config, base, keyword_names(function) - set(places)))
    for kind in (Result, Prediction, Explanation):
        parts += [f"## {kind.__name__}", described(kind)]
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(reference())
