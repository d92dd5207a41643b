"""Load a trained model that a user named on the command line."""

from pathlib import Path
from typing import Any

import timm
from torch import nn

from ..errors import InputError, summary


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


def class_names_of(model: Any) -> list[str] | None:
    names = model.pretrained_cfg.get("label_names")
    return list(names) if isinstance(names, list | tuple) else None
