"""`--inherit`: the mother's weights for the learners, and its probe to start from and to beat."""

from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor, nn

from ..core.checkpoint import Checkpoint
from ..core.costs import measure
from ..core.mothers import pretrained_mother
from ..data.augmentation import Request
from ..progress import say
from ..runs.job import Job
from ..training.loop import Trainer, seed_for
from ..training.recipe import Recipe
from ..training.runtime import Normalizer, place
from .mothers.inheritance import inherit
from .network import Network
from .plan import TrainingPlan
from .probing import ProbedMother, adapt_batch_norm, fit_heads, start_from_probe
from .settings import TrainingConfig
from .sizes import mother_name
from .spec import TreeSpec
from .tree import Tree

# Narrowed layers are refitted on this many pixels of training images, but on no fewer images than the minimum.
SAMPLE_PIXELS = 512 * 64 * 64
MIN_SAMPLE = 64


def load_mother(config: TrainingConfig, spec: TreeSpec) -> ProbedMother:
    """Before the run takes its folder, so that a failed download leaves nothing."""
    return ProbedMother(mother_name(config), spec.img_size, spec.num_classes, _overlay(config)).eval()


def _overlay(config: TrainingConfig) -> dict[str, object] | None:
    return config.mother.overlay if isinstance(config.mother, Checkpoint) else None


def study_mother(
    job: Job[TrainingConfig, TrainingPlan], trainer: Trainer, spec: TreeSpec, probed: ProbedMother
) -> tuple[nn.Module, nn.Module]:
    """Fit and measure the mother's probe, and with `--distill` fine-tune the mother.

    Returns:
        The timm model whose weights the learners take, and the classifier that can teach them.
    """
    plan = job.plan
    name = mother_name(job.config)
    place(probed, trainer.accelerator.device)
    fit_heads(trainer, [probed.head], lambda images: [probed.features(images)], plan.recipe)
    splits = dict.fromkeys(["validation", trainer.final_split])
    accuracy = {split: trainer.evaluate(probed, split, plan.recipe)["accuracy_single_path"] for split in splits}
    whole, _ = measure(probed, plan.config["input_size"])
    job.metrics["probe"] = {"mother": name, "macs": whole.macs, "accuracy": accuracy}
    say(f"A linear probe on {name}: validation {accuracy['validation']:.1%}.")
    copy = spec.meta_model().blueprint.copy
    say(f"Learners: copies of its layers up to {', '.join(copy.cuts)}. A path needs {copy.work():.0%} of their MACs.")
    if not job.config.distill:
        return probed.backbone, probed

    seed_for(trainer.seed, "teacher weights")
    mother = pretrained_mother(name, spec.img_size, num_classes=spec.num_classes, overlay=_overlay(job.config))
    adapt_batch_norm(trainer, mother, plan.recipe)
    start_from_probe(trainer, mother, plan.recipe)
    recipe = replace(plan.recipe, epochs=max(1, plan.recipe.epochs // 2), distill=0.0)
    job.metrics["teacher"] = trainer.fit("teacher", mother, recipe)
    return mother.eval(), mother


def start_from_mother(trainer: Trainer, network: Network, mother: nn.Module, recipe: Recipe) -> None:
    """Ready a network for training: the mother's weights, the data's BatchNorm statistics, and probes as solvers."""
    _hand_down(trainer, network, mother)
    adapt_batch_norm(trainer, network, recipe)
    start_from_probe(trainer, network, recipe)


def fall_back_on_mother(
    job: Job[TrainingConfig, TrainingPlan], trainer: Trainer, tree: Tree, mother: nn.Module, recipe: Recipe
) -> None:
    """Give a trained tree the mother's very weights, under probes, if those do better on validation."""
    untrained = deepcopy(tree)
    _hand_down(trainer, untrained, mother)
    start_from_probe(trainer, untrained, recipe)
    if trainer.score(untrained, recipe) < trainer.score(tree, recipe):
        say("The mother's own weights do better on validation than any that were trained, so the tree keeps those.")
        tree.load_state_dict(untrained.state_dict())
        job.metrics["kept_epoch"] = 0


def _hand_down(trainer: Trainer, network: Network, mother: nn.Module) -> None:
    """Give the learners the mother's weights, as far as they are wide enough."""
    copy = network.blueprint.copy
    narrowed = bool(copy and copy.channels)
    inherit(network.cpu(), mother.cpu(), _sample(trainer) if narrowed else None)
    mother.to(trainer.accelerator.device)


def _sample(trainer: Trainer) -> Tensor:
    """The images on which narrowed layers are refitted."""
    images = trainer.sets["train"]
    _, height, width = trainer.config["input_size"]
    count = max(MIN_SAMPLE, SAMPLE_PIXELS // (height * width))
    rows = torch.randperm(len(images), generator=torch.Generator().manual_seed(trainer.seed))[:count]
    ((pixels, _),) = images.batches([Request(rows)])
    return Normalizer(trainer.config, torch.device("cpu"))(pixels)
