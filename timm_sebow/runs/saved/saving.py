"""Write a model as `config.json`, `model.safetensors`, `README.md` and its picture."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from timm.models._hub import save_for_hf
from torch import nn

from ...core.targets import target_notes
from ...data.pictures import range_notes
from ...errors import summary
from ...files import atomic
from ..reports.overview import draw
from .card import PICTURE
from .loading import DIGEST, file_digest
from .rebuilding import check_rebuilds


def save_model(
    model: nn.Module, folder: Path, class_names: list[str] | None, data_config: Mapping[str, Any], card: str
) -> None:
    """Save a model so that timm loads it, and leave it on the CPU. The folder appears whole or not at all.

    `data_config` says how its images are prepared, in timm's keys and `pixel_range`, where not as the model says.
    """
    check_rebuilds(model)
    model.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    with atomic(folder) as partial, model.register_state_dict_post_hook(lambda *call: _unshare(call[1])):
        try:
            save_for_hf(
                model,
                partial,
                model_config={"label_names": class_names},
                safe_serialization=True,
                data_config={key: value for key, value in data_config.items() if key != "pixel_range"},
            )
        except SafetensorError as error:
            raise OSError(f"Cannot write {folder}: {summary(error)}.") from error
        shutil.copymode(partial / "config.json", partial / "model.safetensors")  # It is made for its owner alone.
        config = json.loads((partial / "config.json").read_text(encoding="utf-8"))
        # transformers passes num_classes itself, and fails if it is here too. timm reads the top-level one.
        config.get("model_args", {}).pop("num_classes", None)
        # A fine-tuned model's own classes are at the top level; these would be those of the model it came from.
        config["pretrained_cfg"].pop("label_names", None)
        notes = range_notes(data_config.get("pixel_range"))
        if notes:
            config["pretrained_cfg"]["notes"] = notes + target_notes(model)
        config[DIGEST] = file_digest(partial / "model.safetensors")
        (partial / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        (partial / "README.md").write_text(card, encoding="utf-8")
        picture = draw(model, class_names or [str(label) for label in range(config["num_classes"])])
        if picture:
            (partial / PICTURE).write_text(picture, encoding="utf-8")


def _unshare(state: dict[str, torch.Tensor]) -> None:
    """Some mothers hold one layer under two names, which safetensors refuses."""
    seen = set()
    for name, tensor in state.items():
        storage = tensor.untyped_storage().data_ptr()
        if storage in seen:
            state[name] = tensor.clone()
        seen.add(storage)
