"""The user's own models that a run's settings name. Each is loaded once, before the run begins."""

from dataclasses import replace

from ..config.fit import FitConfig
from ..config.runs import RunConfig
from ..config.training import TrainingConfig
from ..errors import InputError
from ..hub.checkpoints import is_checkpoint, load_checkpoint
from ..mothers.checkpoints import Checkpoint


def with_checkpoints(config: RunConfig) -> RunConfig:
    """The settings, with a `Checkpoint` in place of whatever names one."""
    if (
        isinstance(config, TrainingConfig)
        and config.inherit
        and config.mother is not None
        and is_checkpoint(config.mother)
    ):
        return replace(config, mother=_mother(config.mother))
    if not isinstance(config, FitConfig):
        return config
    teacher = None if config.teacher is None else load_checkpoint(config.teacher)
    looks = config.looks and tuple(load_checkpoint(look) if is_checkpoint(look) else look for look in config.looks)
    return replace(config, teacher=teacher, looks=looks)


def _mother(source: object) -> Checkpoint:
    mother = load_checkpoint(source)
    if mother.arguments:
        changed = ", ".join(name for name, _ in mother.arguments)
        raise InputError(f"A tree copies {mother.mother} as timm registers it, and {mother.source} sets {changed}.")
    return mother
