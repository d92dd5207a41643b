"""SeBoW: train a supernet, select a tree from it, and train that tree."""

from typing import Any

from ..config.training import SearchConfig
from ..data.splits import Data
from ..runs.job import Job, Made
from ..runs.plan import plan_run
from ..runs.stages import run_stages


def plan_search(config: SearchConfig, data: Data, processes: int) -> dict[str, Any]:
    return plan_run(config, data, processes).to_json()


def search(job: Job) -> Made:
    return run_stages(job)
