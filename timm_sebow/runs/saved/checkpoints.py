"""Load a user's own timm model, in any form in which timm saves one. No code from it is run."""

import argparse
import hashlib
import os
import re
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import resolve_data_config
from timm.models import get_model_args, get_pretrained_cfg, load_state_dict
from torch import Tensor, nn

from ...core.checkpoint import OF_THE_LOOK, Arguments, Checkpoint, checked_arguments
from ...core.mothers import check_mother, check_pretrained
from ...data.pictures import data_config
from ...errors import InputError, as_input_error, summary
from ...input_config import InputConfig
from ...progress import say
from .grey import has_grey_weights, widen_if_grey
from .loading import as_timm_model

IN_MEMORY = "a model in memory"


def is_checkpoint(source: object) -> bool:
    """Whether this is a module, a file, a folder or a repository, and so no mere name of a timm model."""
    if not isinstance(source, str):
        return True
    name, _ = _without_size(source)
    return ":" in name or "/" in name or (not timm.is_model(name) and Path(name).expanduser().exists())


def load_checkpoint(source: object) -> Checkpoint:
    """
    Args:
        source: A module; or else, with an optional `@size`: a pretrained name, a saved folder, `local-dir:`,
            `hf-hub:`, a checkpoint of timm's `train.py`, or `architecture:file` for bare weights.
    """
    size = None
    named = source
    if isinstance(source, str | os.PathLike):
        named, size = _without_size(os.fspath(source))
    title = os.fspath(source) if isinstance(source, str | os.PathLike) else IN_MEMORY
    is_users = is_checkpoint(named)
    if not is_users:
        check_mother(named)
        check_pretrained(str(named))

    model, config = _model_and_config(named, size)
    architecture = check_mother(model.pretrained_cfg.get("architecture"))
    config = widen_if_grey(model, config, title)
    channels, height, width = config["input_size"]
    if channels != 3 or height != width:
        raise InputError(f"{title} takes images of {channels}×{height}×{width}: a tree needs square grey or RGB ones.")
    try:
        with torch.no_grad():
            # Its `num_classes` is out of date if its head was replaced by hand.
            outputs = model(torch.zeros(1, 3, height, width)).shape[1]
    except (AssertionError, AttributeError, RuntimeError) as error:
        raise InputError(f"{title} does not classify {height}-pixel images: {summary(error)}.") from error
    arguments = _own_arguments(model, architecture)
    _check_layers(title, model, architecture, arguments)
    return Checkpoint(
        source=title,
        model=model,
        mother=architecture if is_users else str(named),
        digest=_digest(model, config) if is_users else "",
        arguments=arguments,
        config=config,
        size=size or height,
        classes=0 if isinstance(model.get_classifier(), nn.Identity) else outputs,
    )


def _without_size(source: str) -> tuple[str, int | None]:
    sized = re.fullmatch("(.+)@([0-9]{1,4})", source)
    return (sized[1], int(sized[2])) if sized and not Path(source).expanduser().exists() else (source, None)


def _model_and_config(source: object, size: int | None) -> tuple[Any, InputConfig]:
    if isinstance(source, str):
        architecture, colon, file = source.partition(":")
        if colon and timm.is_model(architecture):
            return _from_file(Path(file).expanduser(), architecture, size)
        if Path(source).expanduser().is_file():
            return _from_file(Path(source).expanduser(), None, size)
    model = as_timm_model(source, copy=True).to("cpu", torch.float32).eval()
    return model, data_config(model, pictures=False)


def _from_file(path: Path, architecture: str | None, size: int | None) -> tuple[Any, InputConfig]:
    """`train.py` saves its flags beside the weights. Like timm, this takes the averaged weights if there are any."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    # pickle, zipfile and safetensors each raise their own.
    with as_input_error(f"Cannot read {path} as weights alone, without running code", Exception):
        state = load_state_dict(str(path), weights_only=True)
        saved = _contents(path)
    flags = vars(saved["args"]) if isinstance(saved.get("args"), argparse.Namespace) else {}
    if saved.get("state_dict_ema") or saved.get("model_ema"):
        say(f"{path} has averaged (EMA) weights beside the last ones. As timm does, this takes the averaged ones.")
    name = architecture or flags.get("model")
    if not name:
        raise InputError(
            f"{path} does not say which model it is of: put the architecture first, as in resnet50:{path}."
        )
    check_mother(name)

    cfg = get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    channels = flags.get("in_chans") or (1 if has_grey_weights(state, cfg) else 3)
    stated = flags.get("input_size") or [channels, flags.get("img_size")]
    side = stated[-1] or (None if flags else size)
    given = dict(flags.get("model_kwargs") or {})
    side = given.get("img_size", side)
    arguments = dict(checked_arguments({key: value for key, value in given.items() if key not in OF_THE_LOOK}))
    arguments |= {"global_pool": flags.get("gp"), "bn_eps": flags.get("bn_eps"), "in_chans": stated[0]}
    arguments |= {"num_classes": _classes(state, cfg.classifier), "img_size": side if cfg.fixed_input_size else None}
    with as_input_error(f"The weights in {path} do not fit {name}", AssertionError, RuntimeError, TypeError):
        model = timm.create_model(name, **arguments).eval()
        model.load_state_dict(state)
    model.pretrained_cfg.pop("label_names", None)
    config = resolve_data_config(flags | {"img_size": side}, model=model)
    if not flags:
        stated_size = "" if size else " If its size was another, add that, as in @160."
        say(
            f"{path} does not say how its images are prepared, so this assumes what {name} has by default, at "
            f"{config['input_size'][-1]} pixels.{stated_size}"
        )
    return model, config | {"pixel_range": None}


def _contents(path: Path) -> dict[str, Any]:
    """Of a checkpoint, without its tensors' values."""
    if path.suffix == ".safetensors":
        return {}
    with torch.serialization.safe_globals([argparse.Namespace]):
        return torch.load(path, map_location="meta", weights_only=True)


def _classes(state: dict[str, Tensor], classifier: str | tuple[str, ...] | None) -> int:
    layer = classifier if isinstance(classifier, str) or not classifier else classifier[0]
    return len(state.get(f"{layer}.weight", ()))


def _own_arguments(model: nn.Module, architecture: str) -> Arguments:
    with torch.device("meta"):
        usual = get_model_args(timm.create_model(architecture))
    given = get_model_args(model).items()
    return checked_arguments({key: value for key, value in given if key not in OF_THE_LOOK and usual.get(key) != value})


def _check_layers(title: str, model: nn.Module, architecture: str, arguments: Arguments) -> None:
    """Without its classifier, timm would load a model that lacks a layer in silence."""
    with torch.device("meta"):
        rebuilt = timm.create_model(architecture, num_classes=0, **dict(arguments))
    missing = sorted(rebuilt.state_dict().keys() - model.state_dict().keys())
    if missing:
        raise InputError(f"{title} is not timm's {architecture} as it is built, since it has no {missing[0]}.")


def _digest(model: nn.Module, config: InputConfig) -> str:
    """Of all that its answers depend on."""
    digest = hashlib.sha256(str([list(config[key]) for key in ("input_size", "mean", "std")]).encode())
    digest.update(f"{config['crop_pct']} {config['crop_mode']} {config['interpolation']}".encode())
    for tensor in model.state_dict().values():
        digest.update(tensor.flatten().numpy().tobytes())
    return digest.hexdigest()[:8]
