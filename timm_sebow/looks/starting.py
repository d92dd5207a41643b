"""How a fit begins: the user's own models, its splits, and its plan."""

from dataclasses import dataclass, replace

from accelerate import Accelerator

from ..core.hierarchy import Hierarchy
from ..data.splits import Data
from ..runs.holding_out import HeldOutRows
from ..runs.inputs import EarlierSplit, hold_out
from ..runs.plan import Plan
from ..runs.saved.checkpoints import is_checkpoint, load_checkpoint
from .settings import FitConfig


@dataclass(frozen=True, kw_only=True)
class FitPlan(Plan):
    """All that an unfinished fit has are features, which hold whatever the settings. So it never resumes a plan.

    Args:
        hierarchy: The user's own groups of classes.
    """

    hierarchy: Hierarchy | None


def with_own_models(config: FitConfig) -> FitConfig:
    """The settings, with a `Checkpoint` in place of whatever names one."""
    teacher = None if config.teacher is None else load_checkpoint(config.teacher)
    looks = config.looks and tuple(load_checkpoint(look) if is_checkpoint(look) else look for look in config.looks)
    return replace(config, teacher=teacher, looks=looks)


def hold_out_if_asked(
    config: FitConfig, accelerator: Accelerator, data: Data, earlier: EarlierSplit
) -> tuple[Data, HeldOutRows | None]:
    """A fit cross-validates, and finds subjects and copies with its looks' help."""
    if config.validation_share is None or "validation" in data.splits:
        return data, None
    return hold_out(config, accelerator, data, earlier)
