"""`--baseline`: the chain that costs what the tree does, trained as the tree was."""

from typing import Any

import timm
import torch

from ..files import read_json, write_json
from ..hub.card import write_card
from ..hub.saving import save_model
from ..reports.results import final_figures
from ..training.loop import Trainer, derive_seed
from .budget import equal_chain
from .folder import RunFolder
from .inheriting import start_from_mother
from .plan import Plan


def train_baseline(
    trainer: Trainer, plan: Plan, folder: RunFolder, header: dict[str, Any], macs: int, split: str
) -> dict[str, Any]:
    """Returns its width, its curves and its final figures on `split`."""
    main_process = trainer.accelerator.is_main_process
    # Stored, since on other hardware a resumed run's traffic, and so its MACs, may differ a little.
    if main_process and not folder.baseline_args.exists():
        write_json(folder.baseline_args, equal_chain(plan.model, macs))
    trainer.accelerator.wait_for_everyone()
    torch.manual_seed(derive_seed(trainer.seed, "baseline weights"))
    chain: Any = timm.create_model(**read_json(folder.baseline_args))
    if plan.settings.get("inherit"):
        start_from_mother(trainer, plan, chain)
    curve = trainer.fit("baseline", chain, plan.recipe)
    final = final_figures(chain, plan.config["input_size"], split, trainer.evaluate(chain, split, plan.recipe))
    if main_process and not folder.baseline.exists():
        card = write_card(chain, header["class_names"], header | {"final": final})
        save_model(chain, folder.baseline, header["class_names"], plan.config, card)
    return {"width": list(chain.blueprint.width), "curves": curve, "final": final}
