"""Load a trained model that a user named."""

import hashlib
import os
import reprlib
import sys
from copy import deepcopy
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from torch import nn

from ...core.labels import listed_names
from ...errors import InputError, hub_summary
from ...files import read_json

DIGEST = "weights_sha256"
NOT_FINITE = "The model's answers are not finite, so its weights are damaged: copy or download it again."


def load_model(source: str | os.PathLike[str], **kwargs: object) -> Any:
    """`source` is a saved model's folder or its run's, a Hub id, or anything that `timm.create_model` takes."""
    source = os.fspath(source)
    path = Path(source).expanduser()
    if is_onnx(source):
        raise InputError(f"Only predict and evaluate take an ONNX file, so name the model that {source} is of.")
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
        model = timm.create_model(name, pretrained=True, **kwargs)
        _check_files(model)
    except Exception as error:  # JSON, safetensors, the Hub client and timm each raise their own.
        raise InputError(f"Cannot load {source}: {hub_summary(error)}.") from error
    return model


def as_model(source: object, copy: bool = False, **kwargs: object) -> Any:
    """A module, or else the model that `source` names. With `copy`, the caller may change it."""
    source = getattr(source, "_orig_mod", source)  # The model inside what `torch.compile` gave.
    if isinstance(source, nn.Module):
        return deepcopy(source) if copy else source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A model must be a module, a name or a path, not {reprlib.repr(source)}.")
    return load_model(source, **kwargs)


def as_timm_model(source: object, copy: bool = False) -> nn.Module:
    """As `as_model`, for a job that feeds it images. Of a deployed model, it gives the one inside."""
    model = as_model(source, copy)
    if not hasattr(model, "pretrained_cfg"):
        raise InputError("The model must be one that timm.create_model made, as that says how to prepare its images.")
    return undeployed(model)


def undeployed(model: nn.Module) -> nn.Module:
    """The model inside what `deploy` gave, or any other as it is."""
    return getattr(model, "folded", model)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _check_files(model: Any) -> None:
    """What timm loads without a word."""
    config_file = _saved_file(model, "config.json")
    if config_file is None:
        return
    config = read_json(config_file)
    weights_file = _saved_file(model, "model.safetensors") if DIGEST in config else None
    if weights_file and config[DIGEST] != file_digest(weights_file):
        raise InputError(
            f"model.safetensors is damaged, or was changed: copy it again, or delete {DIGEST} from config.json"
        )
    names = config.get("label_names")
    if names and "num_classes" in config and not listed_names(names, config["num_classes"]):
        raise InputError(f"its config.json has {len(names)} label_names for {config['num_classes']} classes")
    channels = model.pretrained_cfg["input_size"][0]
    for key in ("mean", "std"):
        values = config.get("pretrained_cfg", {}).get(key, [1])
        if not isinstance(values, list) or len(values) not in (1, 3, channels) or (key == "std" and min(values) <= 0):
            raise InputError(f"its config.json needs a {key} for each channel, with std above 0, not {values}")


def _saved_file(model: Any, name: str) -> Path | None:
    """One of the files that a model was loaded from, in its folder or in the Hub's cache."""
    folder = folder_of(model)
    if folder:
        return folder / name
    cfg = model.pretrained_cfg
    if cfg.get("source") != "hf-hub":
        return None
    return hub_file(cfg["hf_hub_id"], name)


def hub_file(hub_id: str, name: str) -> Path:
    """A file of a repository on the Hub, at the revision that follows an @ in its id."""
    repo, _, revision = hub_id.partition("@")
    return Path(hf_hub_download(repo, name, revision=revision or None))


def folder_of(model: Any) -> Path | None:
    """Where a model that `load_model` gave lies, unless it came from the Hub or is gone."""
    file = model.pretrained_cfg.get("file")
    if not file or not Path(file).exists():
        return None
    return Path(file) if Path(file).is_dir() else Path(file).parent


def run_folder_of(model: nn.Module) -> Path | None:
    folder = folder_of(model)
    if folder is None:
        return None
    folder = folder.resolve()
    in_run = folder.name == "tree" and (folder.parent / "metrics.json").is_file()
    return folder.parent if in_run else None


def run_metrics(model: nn.Module) -> dict[str, Any] | None:
    """`metrics.json`, for a model that lies in its run's folder."""
    folder = run_folder_of(model)
    if folder is None:
        return None
    metrics = read_json(folder / "metrics.json")
    # Format 1 may lack the key.
    return {"data": {"name": Path(metrics["settings"]["data"]).name, "credit": None}} | metrics


def is_onnx(source: object) -> bool:
    """Whether a user's model is an ONNX file's path, or an onnxruntime session."""
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() == ".onnx" and not os.path.isdir(os.path.expanduser(source))
    onnxruntime = sys.modules.get("onnxruntime")  # Nobody has a session who has not imported it.
    return onnxruntime is not None and isinstance(source, onnxruntime.InferenceSession)
