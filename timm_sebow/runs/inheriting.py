"""What a run takes from pretrained models: a teacher, the learners' weights, and a probe to start from and to beat."""

from dataclasses import replace
from typing import Any

import timm
import torch
from torch import Tensor, nn

from ..data.augmentation import Request
from ..data.pictures import data_config
from ..data.splits import fold
from ..errors import InputError
from ..heads.probes import Fitted, even_sample, fit_probe
from ..hub.loading import as_model
from ..looks.mothers import look_tree
from ..models import LookTree, Network
from ..models.costs import measure
from ..models.labels import stated_names
from ..mothers import inherit, is_ours, pretrained_mother
from ..mothers.looks import Look
from ..mothers.thinning import Kept
from ..progress import say
from ..training.runtime import Normalizer, place
from ..training.teacher import Teacher
from .state import Run

# Narrowed layers are refitted on this many pixels of training images, but on no fewer images than the minimum.
SAMPLE_PIXELS = 512 * 64 * 64
MIN_SAMPLE = 64
MOST_PROBED = 20_000


def load_teacher(source: Any, names: list[str], student: dict[str, Any]) -> Teacher | None:
    """`--teacher`. One of timm's own models becomes a look, whose solver is yet to be fitted."""
    if source is None:
        return None
    name = source.partition("@")[0] if isinstance(source, str) and ":" not in source else ""
    if timm.is_model(name) and not is_ours(name):
        return _teacher(look_tree([Look.resolve(source)], len(names)), student, len(names))
    model = as_model(source, copy=True)
    known = stated_names(model) if hasattr(model, "pretrained_cfg") else None
    number = {fold(name): label for label, name in enumerate(known or names)}
    missing = [name for name in names if fold(name) not in number]
    if missing or (known is None and getattr(model, "num_classes", len(names)) != len(names)):
        raise InputError(f"The teacher does not know the data's classes, such as {(missing or names)[0]!r}.")
    if hasattr(model, "set_inference"):
        model.set_inference("single_path")
    own = data_config(model) if hasattr(model, "pretrained_cfg") else student
    if own["input_size"][0] != student["input_size"][0]:
        raise InputError("The teacher and the model must take images of the same number of channels.")
    return Teacher(model, own, student, [number[fold(name)] for name in names])


def _teacher(model: nn.Module, student: dict[str, Any], classes: int) -> Teacher:
    return Teacher(model, data_config(model), student, range(classes))


def choose_teacher(run: Run) -> None:
    """An inherited tree is compared with its mother's probe, which teaches it unless another does."""
    plan, trainer, classes = run.plan, run.trainer, len(run.job.data.class_names)
    given: Any = trainer.teacher
    if given and isinstance(given.model, LookTree) and not stated_names(given.model):
        _fit_look(run, given)
    if plan.from_probe and plan.spec:
        look = Look.resolve(f"{plan.spec.mother}@{max(16, plan.spec.img_size)}")
        probe = _fit_look(run, _teacher(look_tree([look], classes), plan.config, classes))
        splits = dict.fromkeys(["validation", run.split])
        accuracy = {split: trainer.evaluate(probe, split, plan.recipe).accuracy_single_path for split in splits}
        macs = measure(probe, plan.config["input_size"])[0].macs
        run.job.metrics["probe"] = {"mother": look.mother, "macs": macs, "accuracy": accuracy}
        say(f"A linear probe on {look.mother}: validation {accuracy['validation']:.1%}.")
        trainer.teacher = given or probe
    if plan.settings.get("distill") and plan.spec:
        run.seed("teacher weights")
        run.mother = pretrained_mother(plan.spec.mother, plan.spec.img_size, num_classes=classes)
        start_from_probe(run, run.mother)
        epochs = plan.recipe.epochs if plan.narrowing == "gradual" else max(1, plan.recipe.epochs // 2)
        recipe = replace(plan.recipe, epochs=epochs, distill=0.0)
        run.job.metrics["teacher"] = trainer.fit("teacher", run.mother, recipe)
        trainer.teacher = run.mother.eval()
    if trainer.teacher:
        place(trainer.teacher, trainer.accelerator.device)


def probed(run: Run) -> tuple[Tensor, Tensor]:
    """The rows of the training images that probes are fitted on, and their labels."""
    labels = run.trainer.sets["train"].labels
    return (rows := even_sample(labels, MOST_PROBED)), labels[rows]


def _probes(run: Run, model: nn.Module, features: Any) -> list[Fitted]:
    """One on each of the tensors that `features` gives of the training images."""
    place(model, run.trainer.accelerator.device).eval()
    (rows, labels), over = probed(run), run.trainer.over("train", run.plan.recipe)
    columns = over.collect(lambda images, _: {str(place): x for place, x in enumerate(features(images))}, rows)
    return [fit_probe(each, labels, len(run.job.data.class_names)) for each in columns.values()]


@torch.no_grad()
def _fit_look(run: Run, teacher: Teacher) -> Teacher:
    tree: Any = teacher.model
    (fitted,) = _probes(run, teacher, lambda images: [tree.viewers[0](teacher.shown(images))])
    tree.centre.copy_(fitted.centre)
    tree.solvers[0].weight.copy_(fitted.weight)
    tree.solvers[0].bias.zero_()
    return teacher


@torch.no_grad()
def start_from_probe(run: Run, model: Any, only_exits: bool = False, always: bool = False) -> list[Fitted]:
    """Make each new classifier a probe on its own input. A random one's first gradients would wreck the features."""
    if not (run.plan.from_probe or always):
        return []
    if isinstance(model, Network):
        wanted = [index for index, solver in enumerate(model.solvers.values()) if solver.margin >= 0 or not only_exits]
        heads = [list(model.solvers.values())[index] for index in wanted]
        probes = _probes(run, model, lambda x: map(model.trace(x).pooled.__getitem__, wanted)) if wanted else []
    elif isinstance(head := model.get_classifier(), nn.Linear):
        heads = [head]
        probes = _probes(run, model, lambda x: [model.forward_head(model.forward_features(x), pre_logits=True)])
    else:
        return []
    for head, probe in zip(heads, probes, strict=True):
        weight, bias = probe.linear()
        head.weight.copy_(weight)
        if head.bias is not None:
            head.bias.copy_(bias)
    return probes


def mother_of(run: Run) -> Any:
    """The fine-tuned one if there is one, as it knows the data already."""
    spec: Any = run.plan.spec
    return run.mother or pretrained_mother(spec.mother, spec.img_size)


def start_from_mother(run: Run, network: Any, mother: Any = None) -> tuple[Kept, list[Fitted]]:
    """Returns the channels that `network` got, and its solvers' probes."""
    mother = mother or mother_of(run)
    kept = inherit(network, mother.cpu(), sample(run))
    mother.to(run.trainer.accelerator.device)
    return kept, start_from_probe(run, network)


def sample(run: Run) -> Tensor:
    """The images on which narrowed layers are refitted."""
    images, img_size = run.trainer.sets["train"], run.plan.settings["img_size"]
    shuffle = torch.Generator().manual_seed(run.trainer.seed)
    rows = torch.randperm(len(images), generator=shuffle)[: max(MIN_SAMPLE, SAMPLE_PIXELS // img_size**2)]
    ((pixels, _),) = images.batches([Request(rows)])
    return Normalizer(run.plan.config, torch.device("cpu"))(pixels)
