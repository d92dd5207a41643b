"""Settings of `search` and `train`. None lets the run choose."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field
from torch import nn

from ..config.base import BatchSize, Count, Epochs, Nested, Positive, Probability, PythonOnly, Several, Source, flag
from ..core.topology import Topology
from ..errors import InputError
from ..runs.settings import RunConfig
from ..training.recipe import is_trained
from .senders import sender_class

LOSS_TERMS = ("mixture", "expected", "every_leaf", "information")
Weight = Annotated[float, Field(ge=0, le=1000)]


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(RunConfig):
    mother: Source | None = None
    """Any timm model, such as resnet18.a1_in1k or convnext_atto. With --inherit it may be your own: a saved folder,
    hf-hub:id, a checkpoint of timm's train.py, or architecture:file. Default: vgg13, or resnet18 with --inherit."""
    inherit: bool = False
    """Start from the mother's pretrained weights. The learners keep its width, unless a flag sets the size."""
    distill: bool = False
    """With --inherit, first fine-tune the mother, and let it teach the tree."""
    learner: Literal["plain", "copied"] | None = None
    """The paper's learners, or narrowed copies of the mother's stages. Default: plain for a VGG or ResNet, unless
    inheriting."""
    sender: str | None = None
    """The kind of sender: conv, grid, pooled, or one that you have registered. Default: conv; grid under paper; and
    pooled, which costs next to nothing, for copied learners and under a budget of MACs."""
    width: Several[int] | None = None
    """Filters per learner: one number, or one per section. 96, 144 and 256 are the paper's A, B and C.
    Default for copied learners: as many as make a path cost half of the mother, or all if they inherit."""
    max_macs: Count | None = None
    """The most that an image may cost on average, such as 40M. The width is chosen to spend it, unless it is given."""
    recipe: Literal["fast", "paper"] = "fast"
    """paper is the paper's settings, 100 epochs a phase."""
    epochs: Epochs | None = None
    """Epochs of training the tree. Like the width and the next three, its default suits the data."""
    batch_size: BatchSize | None = None
    """Images per step, over all processes."""
    lr: Positive | None = None
    """The initial learning rate. If given, it holds for the search too, as does --batch-size."""
    img_size: Annotated[int, Field(ge=8, le=1024)] | None = None
    """The side of the model's input, in pixels."""
    flip: bool | None = None
    """Whether to train on mirrored images too. Default: a probe decides, and for pretrained weights also on quarter
    turns."""
    train_share: Probability | None = None
    """Train on only this share of the training images, for a quicker run. Default: all."""
    balance: bool | None = None
    """Draw every class equally often, and count classes alike on validation. Default: yes, except under paper."""
    cutout: Annotated[int, Field(ge=0, le=1024)] | None = None
    """Paint a square of this side, in pixels, grey in each training image. It helps long runs. Default: none."""
    mixup: Annotated[float, Field(ge=0, le=100)] | None = None
    """Blend pairs of training images and their labels, with this α, such as 0.2. Default: none."""
    teacher: Source | None = None
    """A model whose answers are learned beside the labels: a saved one of the same classes, or any pretrained timm
    model, which gets a linear probe for them."""
    mixture_weight: Weight | None = None
    """In the tree's loss, the weight of the paper's term. Default: 0, or 1 under paper."""
    expected_weight: Weight | None = None
    """The weight of each leaf's own loss times its reach. Default: 1, or 0 under paper."""
    every_leaf_weight: Weight | None = None
    """The weight of the plain mean of the leaves' losses. Default: 0.2, or 0 under paper."""
    information_weight: Weight | None = None
    """The weight of the reward for giving each leaf classes of its own. Default: 0.2, or 0 under paper."""
    loss: PythonOnly = None
    """Your own function from a `Trace` and the labels to a scalar. It replaces the loss of the supernet and of the
    tree."""
    log_with: Several[str] = ()
    """Accelerate's trackers, such as tensorboard or wandb."""
    checkpoint_seconds: float = 60.0
    """Time between checkpoints within an epoch."""

    @property
    def balanced(self) -> bool:
        return self.recipe != "paper" if self.balance is None else self.balance

    @property
    def pretrained(self) -> bool:
        """Whether the run starts from a timm model's pretrained weights."""
        return self.inherit

    def loss_weights(self) -> dict[str, float]:
        """Those that were given, by their term."""
        weights = {term: getattr(self, f"{term}_weight") for term in LOSS_TERMS}
        return {term: weight for term, weight in weights.items() if weight is not None}

    def check(self) -> None:
        if self.sender is not None:
            sender_class(self.sender)
        if self.loss is not None and not callable(self.loss):
            raise InputError("loss must be a function from a Trace and the labels to a scalar.")
        if self.loss and (self.loss_weights() or self.teacher is not None or self.distill):
            raise InputError("Your own loss replaces the whole loss, so it takes no teacher and no weights of terms.")
        if self.train_share == 0:
            raise InputError("--train-share must be above 0.")
        if self.distill and not self.inherit:
            raise InputError("--distill needs --inherit. To learn from another model, give --teacher.")
        if self.distill and self.teacher is not None:
            raise InputError("--distill makes the mother the teacher, so it cannot go with --teacher.")
        if self.inherit and (self.learner == "plain" or self.recipe == "paper"):
            raise InputError("--inherit needs copied learners and the fast recipe: the paper's start from scratch.")


@dataclass(frozen=True, kw_only=True)
class SearchConfig(TrainingConfig):
    """Train a supernet, select a tree from it, and train that tree."""

    search_width: Several[int] | None = None
    """The supernet's width. Default: a third of --width for plain learners under fast, else all of it."""
    search_epochs: Epochs | None = None
    """Epochs of training the supernet."""
    sections: int | None = None
    """How many sections the mother is cut into. Default: 4, or 5 for plain learners on images over 64 pixels."""
    learners: Several[int] | None = None
    """The supernet's learners per section. Default: 1 2 4 8 8; 1 1 2 4 8 if they have a budget; 1 1 2 4 if copied."""
    receiver: Literal["softmax", "gumbel_soft", "gumbel_hard"] | None = None
    """How learners mix their inputs. Default: softmax under fast, gumbel_hard under paper."""
    max_params: Count | None = None
    """Drop the least reached leaves until the tree has no more parameters than this, such as 1400000 or 1.4M."""
    select: PythonOnly = None
    """Your own function from the supernet's `reach` and `wiring` to the `Topology` of the tree."""
    baseline: bool = False
    """Also train a chain of the tree's cost, to see whether the branches were worth it."""

    def check(self) -> None:
        super().check()
        if self.select is not None and not callable(self.select):
            raise InputError("select must be a function from reach and wiring to a Topology.")
        if self.select and (self.inherit or self.max_params):
            raise InputError("inherit and max_params need the built-in selection, so they cannot go with your own.")
        if self.inherit and self.search_width:
            raise InputError("With --inherit the tree keeps the supernet's weights, so there is no --search-width.")


@dataclass(frozen=True, kw_only=True)
class TrainConfig(TrainingConfig):
    """Train a given tree or any timm model, or fine-tune a trained tree. There is no search."""

    topology: Nested | None = None
    """Each node's parent, section by section, such as '[[0],[0],[0,0,0]]'. Default: two leaves."""
    exits: Nested | None = None
    """Inner nodes that have a solver too, such as '[[2,0]]'."""
    model: Source | None = None
    """A timm model to train instead, such as a mother as a baseline. A function also takes any module that gives
    logits, and trains a copy of it."""
    model_kwargs: dict[str, Any] | None = None
    """Arguments for --model, such as pretrained=True, or backbone=resnet18 depth=6."""
    init: Source | None = None
    """A trained tree or deep forest to fine-tune: a name, a folder or a Hub id. --width widens a tree first."""

    @property
    def pretrained(self) -> bool:
        if isinstance(self.model, nn.Module):
            return is_trained(self.model)
        arguments = self.model_kwargs or {}
        return self.inherit or bool(arguments.get("pretrained") or arguments.get("pretrained_backbone"))

    def check(self) -> None:
        super().check()
        if isinstance(self.topology, Topology):
            object.__setattr__(self, "exits", self.exits or self.topology.exits or None)
            object.__setattr__(self, "topology", self.topology.parents)
        if self.topology is not None:
            Topology(self.topology, self.exits or ())
        shape = ("topology", "exits", "mother", "learner", "sender", "inherit", "max_macs")
        for whole, others in {"model": ("init", "width", *shape), "init": shape}.items():
            for other in others:
                if getattr(self, whole) is not None and getattr(self, other) not in (None, False):
                    raise InputError(f"{flag(whole)} fixes the architecture, so it cannot go with {flag(other)}.")
        if self.model_kwargs and not isinstance(self.model, str):
            raise InputError("--model-kwargs needs --model, with a timm model's name.")
