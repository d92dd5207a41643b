"""The pretrained trees inside the package. Each is a saved model's folder, named `<architecture>.<tag>`."""

import json
from pathlib import Path
from typing import Any

from timm.models import resolve_pretrained_cfg

WEIGHTS = Path(__file__).parents[1] / "weights"
_CONFIGS = {path.parent.name: json.loads(path.read_bytes()) for path in sorted(WEIGHTS.glob("*/config.json"))}


def shipped_cfgs() -> dict[str, dict[str, Any]]:
    """For timm's registry: each tag's preprocessing, classes and file."""
    return {
        name: {
            key: tuple(value) if isinstance(value, list) else value for key, value in config["pretrained_cfg"].items()
        }
        | {"label_names": config["label_names"], "file": _file(name)}
        for name, config in _CONFIGS.items()
    }


def tag_args(variant: str, pretrained: bool, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that the requested tag's weights were saved with, if those weights are to be loaded."""
    cfg = resolve_pretrained_cfg(variant, kwargs.get("pretrained_cfg"), kwargs.get("pretrained_cfg_overlay"))
    name = f"{variant}.{cfg.tag}"
    if not pretrained or name not in _CONFIGS or cfg.file != _file(name):
        return {}
    saved = _CONFIGS[name]["model_args"]
    return saved | {"pretrained_model_args": saved}


def _file(name: str) -> str:
    return str(WEIGHTS / name / "model.safetensors")
