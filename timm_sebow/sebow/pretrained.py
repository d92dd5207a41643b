"""The pretrained models inside the package.

Each has two folders named `<architecture>.<tag>`: its config and weights in `WEIGHTS`, and its card, picture and record
in `CARDS`. The one of `in1k.py` has no weights of its own.
"""

import json

from timm.models import get_pretrained_cfg, resolve_pretrained_cfg

from ..core.base import ModelArgs
from ..core.shipped import WEIGHTS

DEFAULT_TAG = "cifar10"
"""What a name without a tag means, wherever it has weights of this tag."""
LEAST_CONTRAST = 0.1
"""Where blank frames begin, for weights that do not say. All these models are of photos."""
_SHAPE = ("mother", "width", "cuts", "stem", "learner", "sender", "topology", "exits")
_FOLDERS = [path.parent for path in WEIGHTS.glob("*/model.safetensors")]
_CONFIGS = {folder.name: json.loads((folder / "config.json").read_bytes()) for folder in _FOLDERS}


def shipped_cfgs() -> dict[str, dict[str, object]]:
    """For timm's registry: each tag's preprocessing, classes and file. timm takes a name's first tag as its default."""
    cfgs = {}
    for name in sorted(_CONFIGS, key=lambda name: (not name.endswith(f".{DEFAULT_TAG}"), name)):
        saved = _CONFIGS[name]["pretrained_cfg"]
        cfgs[name] = {key: tuple(value) if isinstance(value, list) else value for key, value in saved.items()}
        cfgs[name] |= {"label_names": _CONFIGS[name]["label_names"], "file": _file(name)}
    return cfgs


def tag_args(variant: str, pretrained: bool, kwargs: ModelArgs) -> ModelArgs:
    """The arguments that the requested tag's weights were saved with.

    Args:
        variant: The name without its tag.
        pretrained: Whether the weights are to be loaded. If not, the default tag has the name's own architecture, and
            another tag gives only its shape.
        kwargs: What timm passed to the name's function.
    """
    cfg = resolve_pretrained_cfg(variant, kwargs.get("pretrained_cfg"), kwargs.get("pretrained_cfg_overlay"))
    name = f"{variant}.{cfg.tag}"
    if name not in _CONFIGS or cfg.file != _file(name):
        return {}
    saved = _CONFIGS[name]["model_args"]
    if pretrained:
        return saved | {"pretrained_model_args": saved}
    if cfg.tag == getattr(get_pretrained_cfg(variant), "tag", None):
        return {}
    return {key: saved[key] for key in _SHAPE if key in saved}


def is_shipped(file: str | None) -> bool:
    """Whether these are the weights of one of the package's own models."""
    return any(file == _file(name) for name in _CONFIGS)


def _file(name: str) -> str:
    return str(WEIGHTS / name / "model.safetensors")
