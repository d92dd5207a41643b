"""Load a trained model that a user named on the command line."""

from pathlib import Path
from typing import Any

import timm
from torch import nn

from ..errors import InputError, summary
from ..files import read_json


def load_model(source: str, **kwargs: Any) -> nn.Module:
    """`source` is a saved model's folder or its run's, a Hub id, or anything that `timm.create_model` takes."""
    path = Path(source).expanduser()
    if path.is_dir():
        folder = path if (path / "config.json").is_file() else path / "tree"
        if not (folder / "config.json").is_file():
            raise InputError(f"{source} holds no saved model: it has neither config.json nor tree/config.json.")
        name = f"local-dir:{folder}"
    elif ":" in source or "/" not in source:
        name = source
    elif source.count("/") == 1 and not path.parent.is_dir():
        name = f"hf-hub:{source}"
    else:
        raise InputError(f"There is no folder {source}.")
    try:
        return timm.create_model(name, pretrained=True, **kwargs)
    except Exception as error:  # JSON, safetensors, the Hub client and timm each raise their own.
        raise InputError(f"Cannot load {source}: {summary(error)}.") from error


def folder_of(model: Any) -> Path | None:
    """Where a model that `load_model` gave lies, unless it came from the Hub."""
    file = model.pretrained_cfg.get("file")
    return file and (Path(file) if Path(file).is_dir() else Path(file).parent)


def run_metrics(model: Any) -> dict[str, Any] | None:
    """`metrics.json`, for a model that lies in its run's folder."""
    folder = folder_of(model)
    if (
        not folder
        or folder.resolve().name != "tree"
        or not (path := folder.resolve().parent / "metrics.json").is_file()
    ):
        return None
    metrics = read_json(path)
    # Format 1 may lack the key.
    return {"data": {"name": Path(metrics["settings"]["data"]).name, "credit": None}} | metrics
