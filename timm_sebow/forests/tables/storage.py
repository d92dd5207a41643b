"""A fitted table forest as one safetensors file, with everything else as JSON in its header."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ...errors import InputError, check_format, summary
from ...files import atomic
from ..layer import Forest
from .scaling import Scaling

FORMAT_VERSION = 1
# Its name in the folder that `sebow forest` writes.
FILE_NAME = "forest.safetensors"
_HEADER_KEY = "timm_sebow.forest"


def write_forest(path: Path, model: Any) -> None:
    if path.exists():
        raise InputError(f"{path} exists already: save the forest under another name.")
    if not all(isinstance(label, str | int | float) for label in model.classes_.tolist()):
        raise InputError("Only a forest whose labels are text or numbers can be saved.")
    params = model.get_params()
    if isinstance(model.random_state, np.random.RandomState):
        params["random_state"] = None
    header = {
        "format_version": FORMAT_VERSION,
        "rounds": model._forest.rounds,
        "classes": model.classes_,
        "feature_names": getattr(model, "feature_names_in_", None),
        "params": params,
    }
    tensors = model._forest.state_dict() | {name: torch.tensor(values) for name, values in vars(model._scaling).items()}
    with atomic(path) as partial:
        partial.write_bytes(save(tensors, {_HEADER_KEY: json.dumps(header, default=lambda array: array.tolist())}))


def read_forest(path: Path, model: Any) -> None:
    """Into a new estimator. The file is untrusted. Nothing larger than its own tensors is allocated."""
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"There is no saved forest at {path}.")
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(_HEADER_KEY)
            if text is None:
                raise InputError(f"{path} holds the weights of something other than a table forest.")
            header = json.loads(text)
            check_format(path, header["format_version"], FORMAT_VERSION)
            _restore(model, header, {name: file.get_tensor(name).clone() for name in file.keys()})  # noqa: SIM118
    except InputError:
        raise
    except (SafetensorError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a saved forest ({summary(error)}).") from error


def _restore(model: Any, header: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    scaling = Scaling(tensors.pop("center").numpy(), tensors.pop("scale").numpy())
    classes = np.array(header["classes"], dtype=object if isinstance(header["classes"][0], str) else None)
    names = None if header["feature_names"] is None else np.array(header["feature_names"], dtype=object)
    by_column = [scaling.center, scaling.scale] if names is None else [scaling.center, scaling.scale, names]
    if classes.ndim != 1 or any(values.shape != (len(scaling.center),) for values in by_column):
        raise ValueError("its classes or its columns do not agree")
    if not np.isfinite(scaling.center).all() or not (scaling.scale > 0).all():
        raise ValueError("its scaling is not a centre and a positive spread")
    if sum(header["rounds"]) != tensors["divides"].shape[1]:
        raise ValueError("its rounds do not add up to its splits")
    model._forest = Forest.from_state(tensors, len(classes), header["rounds"])
    model._forest.check(len(scaling.center))
    model._scaling = scaling
    model.classes_ = classes
    model.n_features_in_ = len(scaling.center)
    if names is not None:
        model.feature_names_in_ = names
    for name in model.get_params().keys() & header["params"]:
        value = header["params"][name]
        setattr(model, name, tuple(value) if isinstance(value, list) else value)
