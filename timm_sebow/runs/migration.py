"""What it takes to go on with the runs of older formats: their plans in today's form, and their fingerprints."""

import hashlib
from contextlib import suppress
from typing import Any

from ..data.pictures import read_bytes
from ..data.splits import Data

StoredPlan = dict[str, Any]
"""A method's plan as JSON, of any format."""


def fingerprint_in(run_format: int, data: Data) -> str:
    """As runs of this format record it. Up to format 4 it covered no subjects, and only the start of each file."""
    if run_format > 4:
        return data.fingerprint()
    digest = hashlib.sha256("\0".join(data.class_names).encode())
    for name, split in data.splits.items():
        digest.update(name.encode())
        digest.update(split.labels.astype("<i8").tobytes())
        for file in filter(None, split.sample(20_000)):
            with suppress(OSError, TypeError):  # The pass that decodes names it.
                content = read_bytes(file)
                digest.update(b"%d %b" % (len(content), content[:65_536]))
    return digest.hexdigest()


def migrate_plan(plan: StoredPlan, version: int) -> None:
    """Change a plan of this run format in place."""
    if "recipe" not in plan:  # The run is finished, and has only its settings left.
        return
    if version <= 1:
        _from_format_1(plan)
    if version <= 3:
        _from_format_3(plan)


def is_of_retired_method(plan: StoredPlan) -> bool:
    """Whether the run began to find an inherited tree's width by trial, as only format 3 did."""
    return bool(plan.get("narrowing"))


def _from_format_1(plan: StoredPlan) -> None:
    """It rounded the chain's epochs down, took random crops just where `crop_pct` is under 1, and had no `spec`."""
    for recipe in filter(None, (plan["recipe"], plan.get("search_recipe"))):
        recipe["as_chain"] = int(recipe["as_chain"] * recipe["epochs"]) / recipe["epochs"]
        recipe["crops"] = plan["config"]["crop_pct"] < 1
    settings = plan["settings"]
    if settings.get("init") or settings.get("model"):
        return
    implied = {"learner": "plain", "img_size": settings["img_size"]}
    plan["spec"] = implied | plan.pop("model")
    if plan.get("supernet"):
        plan["supernet"] = implied | plan["supernet"]


def _from_format_3(plan: StoredPlan) -> None:
    """Up to it, mirroring was only among the settings, and every run cropped the centre."""
    plan["flip"] = plan["settings"]["flip"] == "yes"
    if not plan["settings"].get("crop"):
        plan["settings"]["crop"] = "centre"
