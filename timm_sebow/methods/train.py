"""Train a given tree or any timm model, or fine-tune a trained tree."""

from typing import Any

from ..config.training import TrainConfig
from ..data.splits import Data
from ..runs.job import Job, Made
from ..runs.plan import plan_run
from ..runs.stages import run_stages


def plan_train(config: TrainConfig, data: Data, processes: int) -> dict[str, Any]:
    return plan_run(config, data, processes).to_json()


def train(job: Job) -> Made:
    return run_stages(job)
