"""The user's own models that a run's settings name. Each is loaded once, before the run begins."""

from dataclasses import replace

from ..config.fit import FitConfig
from ..config.runs import RunConfig
from ..hub.checkpoints import is_checkpoint, load_checkpoint


def with_checkpoints(config: RunConfig) -> RunConfig:
    """The settings, with a `Checkpoint` in place of whatever names one."""
    if not isinstance(config, FitConfig):
        return config
    teacher = None if config.teacher is None else load_checkpoint(config.teacher)
    looks = config.looks and tuple(load_checkpoint(look) if is_checkpoint(look) else look for look in config.looks)
    return replace(config, teacher=teacher, looks=looks)
