"""Deep neural decision forests: the forest layer in place of a timm model's classifier."""

import re
import reprlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timm.layers import get_device_dtype
from torch import Tensor, nn

from ..core.base import ModelArgs
from ..core.costs import Cost, count_params, run_counted, total
from ..core.layers import POOLS, PooledNorm
from ..core.mothers import check_mother, create
from ..core.routed import INFERENCES, Passage, RoutedModel, Stage
from ..core.solver import KEEP_KNOWN, Answer, check_classes
from ..errors import InputError, check_choice, check_int
from .durable import DurableForest
from .layer import full_precision
from .subsets import random_columns

FORMAT_VERSION = 1
MAX_TREES = 1000
MAX_DEPTH = 15
# The leaves' running counts remember about this many images of each class.
WINDOW_PER_CLASS = 100


class ForestTrace(NamedTuple):
    """One pass under soft routing, for B images and K classes. Each list has one entry per forest, of T trees."""

    reach: list[Tensor]  # [T, L, B]
    output: list[Tensor]  # [T, K, B]: each tree's log-probabilities

    def loss(self, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """The mean of each tree's own log loss. The loss of the trees' mean would let them lean on one another."""
        output = torch.cat(self.output)
        targets = labels.T.expand_as(output) if labels.ndim == 2 else labels.expand(len(output), -1)
        return F.cross_entropy(output, targets, label_smoothing=label_smoothing)


class DeepForest(RoutedModel):
    """A backbone, whose pooled features go through BatchNorm into a forest of complete trees.

    Args:
        tree_features: How many of the features each tree reads, chosen at random. Default: all.
        max_features: How many of its tree's features each split sees, chosen at random. Default: all.
        img_size: Matters only to a backbone that is built for one size.
    """

    def __init__(
        self,
        backbone: str,
        img_size: tuple[int, ...],
        num_trees: int = 10,
        depth: int = 6,
        tree_features: int | None = None,
        max_features: int | None = None,
        inference: str = "multi_path",
        num_classes: int = 1000,
        in_chans: int = 3,
        global_pool: str | None = None,
        drop_rate: float | None = None,
        drop_path_rate: float | None = None,
    ) -> None:
        super().__init__()
        check_mother(backbone, "backbone")
        self.backbone_name = backbone
        self.num_trees = check_int("num_trees", num_trees, 1, MAX_TREES)
        self.depth = check_int("depth", depth, 1, MAX_DEPTH)
        self.in_chans = check_int("in_chans", in_chans, 1, 1024)
        self.inference = check_choice("inference", inference, INFERENCES)
        self.pool_type = _check_pool(global_pool, num_classes)
        # timm leaves out the arguments that are None, which suits the backbones that do not have them.
        rates = {"drop_rate": drop_rate, "drop_path_rate": drop_path_rate}
        self.backbone = create(backbone, img_size, in_chans, global_pool=global_pool, **rates).train()
        self.num_features = self.backbone.num_features
        self.output_fmt = getattr(self.backbone, "output_fmt", "NCHW")
        self.widths = self._widths()
        self.head_hidden_size = sum(self.widths)
        widest = max(self.widths)
        self.tree_features = check_int("tree_features", widest if tree_features is None else tree_features, 1, widest)
        self.max_features = check_int(
            "max_features", self.tree_features if max_features is None else max_features, 1, self.tree_features
        )
        self.reset_classifier(num_classes)

    def _widths(self) -> list[int]:
        """The number of features under each forest."""
        return [self.backbone.head_hidden_size]

    def _pool(self, x: Tensor) -> Tensor:
        """What `forward_features` gave -> [B, head_hidden_size]."""
        return self.backbone.forward_head(x, pre_logits=True)

    @torch.jit.ignore
    def model_args(self) -> ModelArgs:
        """The architecture in full, as `config.json` stores it. The random subsets are among the weights."""
        names = ("num_trees", "depth", "tree_features", "max_features")
        args = {"format_version": FORMAT_VERSION, "backbone": self.backbone_name}
        args |= {name: getattr(self, name) for name in names}
        return args if self.pool_type is None else args | {"global_pool": self.pool_type}

    @torch.jit.ignore
    def group_matcher(self, coarse: bool = False) -> Mapping[str, object] | Callable[[str], object]:
        """The backbone's own groups of layers. The forests are left over, and so come last."""
        if not hasattr(self.backbone, "group_matcher"):
            return {"backbone": r"^backbone\."}
        matcher = self.backbone.group_matcher(coarse)
        if callable(matcher):
            return lambda name: matcher(name.removeprefix("backbone."))

        def moved(pattern: str) -> str:
            return r"^backbone\.(?:" + re.sub(r"(?<!\[)\^", "", pattern) + ")"

        return {
            name: moved(spec) if isinstance(spec, str) else [(moved(pattern), order) for pattern, order in spec]
            for name, spec in matcher.items()
        }

    @torch.jit.ignore
    def no_weight_decay(self) -> set[str]:
        return {f"backbone.{name}" for name in getattr(self.backbone, "no_weight_decay", set)()}

    @torch.jit.ignore
    def set_grad_checkpointing(self, enable: bool = True) -> None:
        self.backbone.set_grad_checkpointing(enable)

    @torch.jit.ignore
    def get_classifier(self) -> nn.Module:
        return self.forests

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        """New forests, with random splits and uniform leaves."""
        check_classes(num_classes)
        if global_pool is None and num_classes and self.pool_type == "":
            global_pool = "avg"
        if global_pool is not None:
            self.pool_type = _check_pool(global_pool, num_classes)
            self.backbone.reset_classifier(0, global_pool)
        self.num_classes = num_classes
        placement = get_device_dtype(self.backbone)
        widths = self.widths if num_classes else []
        rounds = [2**level for level in range(self.depth)]
        with torch.device(placement["device"]):
            # Centred features make every split start near even, so that all leaves get images.
            self.norms = nn.ModuleList(PooledNorm(width) for width in widths)
            self.forests: Any = nn.ModuleList(
                DurableForest(
                    random_columns(self.num_trees, width, min(width, self.tree_features)),
                    num_classes,
                    rounds,
                    min(width, self.max_features),
                )
                for width in widths
            )
        for part in (self.norms, self.forests):
            part.to(placement["dtype"]).train(self.training)
        self.set_inference(self.inference)

    def set_inference(self, inference: str) -> None:
        """In eval mode, route softly (`"multi_path"`) or take each split's likelier turn (`"single_path"`)."""
        self.inference = check_choice("inference", inference, INFERENCES)
        for forest in self.forests:
            forest.hard = inference == "single_path"

    def _normalize(self, pooled: Tensor) -> list[Tensor]:
        parts = pooled.split(self.widths, 1)
        inputs: list[Tensor] = []
        for index, norm in enumerate(self.norms):
            inputs.append(norm(parts[index]))
        return inputs

    def forest_inputs(self, images: Tensor) -> list[Tensor]:
        """Images [B, C, H, W] -> the features [B, width] under each forest."""
        return self._normalize(self.embed(images))

    def routes(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Hard routing: the node after each split, and the probability of that turn, both [B, trees, depth].

        Nodes are numbered from the left within their level, so the children of node n are 2n and 2n + 1.
        """
        return self._routes(self.forest_inputs(images))

    def _routes(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        pairs = zip(self.forests, inputs, strict=True)
        values = torch.cat([forest.descend(x)[1] for forest, x in pairs]).transpose(0, 1)
        nodes = (values > 0).long()
        for level in range(1, self.depth):
            nodes[:, :, level] += 2 * nodes[:, :, level - 1]
        return nodes, values.abs().sigmoid()

    def answer(self, x: Tensor, keep_known: float = KEEP_KNOWN) -> Answer:
        """Hard routing. A route is the leaf in each tree [B, trees], and a forest cannot tell what is unknown."""
        return self._answer(x, hard=True)

    def trace_answer(self, x: Tensor, keep_known: float = KEEP_KNOWN) -> Answer:
        return self._answer(x, hard=False)

    def _answer(self, images: Tensor, hard: bool) -> Answer:
        inputs = self.forest_inputs(images)
        leaves = self._routes(inputs)[0][..., -1]
        return Answer(self.vote(inputs, hard).to(images.dtype), leaves, None)

    def vote(self, inputs: list[Tensor], hard: bool) -> Tensor:
        """`forest_inputs` -> the log of all trees' mean distribution [B, K], under hard or soft routing."""
        with full_precision(inputs[0]):
            trees = [forest.each_tree(x, hard) for forest, x in zip(self.forests, inputs, strict=True)]
        return torch.cat(trees).mean(0).t().log()

    def first_stage(self, keep_known: float = KEEP_KNOWN) -> Stage:
        """Its only one, as hard routing picks weights by index and needs no control flow."""
        return Stage("the whole model", lambda images: Passage(self.answer(images)))

    def route_names(self) -> list[str]:
        return []

    def embed(self, x: Tensor) -> Tensor:
        return self._pool(self.forward_features(x))

    def trace(self, images: Tensor) -> ForestTrace:
        """The pass to train on: its loss trains the splits and the backbone, and `update_leaves` the leaves."""
        inputs = self.forest_inputs(images)
        with full_precision(images):
            reach = [forest.reach(x) for forest, x in zip(self.forests, inputs, strict=True)]
            return ForestTrace(reach, [forest.mix(mu).log() for forest, mu in zip(self.forests, reach, strict=True)])

    def update_leaves(
        self,
        trace: ForestTrace,
        labels: Tensor,
        label_smoothing: float = 0.0,
        total: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """Add a batch to the leaves' running counts. With several processes, `total` sums a tensor over them."""
        shares = labels if labels.ndim == 2 else F.one_hot(labels, self.num_classes)
        targets = shares * (1 - label_smoothing) + label_smoothing / self.num_classes
        with full_precision(labels):
            for forest, reach in zip(self.forests, trace.reach, strict=True):
                counts = forest.leaf_counts(reach, targets)
                counts = total(counts) if total else counts
                images = counts[0].sum()  # Each image adds 1 to each tree.
                forest.update_leaves(counts, keep=torch.exp(-images / (WINDOW_PER_CLASS * self.num_classes)))

    @torch.jit.ignore
    def path_costs(self, image: Tensor) -> tuple[Cost, list[Cost]]:
        """Every hard path costs the same: one split a level in each tree, and no mixing. Leaves are not parameters."""
        whole = [run_counted(self.backbone, image, self.forest_inputs)[1]]
        path = whole.copy()
        for forest in self.forests:
            trees, _, width = forest.weight.shape
            whole.append(Cost(count_params(forest), forest.weight.numel() + forest.counts.numel()))
            path.append(Cost(trees * self.depth * (width + 1), trees * self.depth * width))
        return total(whole), [total(path)]

    def forward_features(self, x: Tensor) -> Tensor:
        return self.backbone.forward_features(x)

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        pooled = self._pool(x)
        if pre_logits or self.num_classes == 0:
            return pooled
        inputs = self._normalize(pooled)
        outputs: list[Tensor] = []
        for index, forest in enumerate(self.forests):
            outputs.append(forest(inputs[index]))
        return torch.stack(outputs).exp().mean(0).log()

    def forward(self, x: Tensor) -> Tensor:
        """Images [B, C, H, W] -> log-probabilities [B, K]."""
        if self.training and self.num_classes > 0:
            warnings.warn(  # noqa: B028
                "A forest's leaves do not learn from gradients: call eval() to predict, or train through trace() and "
                "update_leaves()."
            )
        return self.forward_head(self.forward_features(x)).to(x.dtype)


class MultiLevelForest(DeepForest):
    """The GoogLeNet arrangement: more forests on the backbone's earlier feature maps, each with its own loss.

    Args:
        aux_levels: Indices into the backbone's `feature_info`, in ascending order.
    """

    def __init__(self, aux_levels: Sequence[int], **kwargs: Any) -> None:
        if not isinstance(aux_levels, list | tuple):
            raise InputError(f"aux_levels must be a list, such as [2, 3], not {reprlib.repr(aux_levels)}.")
        self.aux_levels = list(aux_levels)
        super().__init__(**kwargs)

    def _widths(self) -> list[int]:
        if not hasattr(self.backbone, "forward_intermediates"):
            raise InputError(f"{self.backbone_name} does not offer its feature levels, so it cannot have aux_levels.")
        levels = self.backbone.feature_info
        for level in self.aux_levels:
            check_int(f"Each of the aux_levels of {self.backbone_name}", level, 0, len(levels) - 1)
        if self.aux_levels != sorted(set(self.aux_levels)):
            raise InputError(f"aux_levels must be in ascending order, each once, not {reprlib.repr(self.aux_levels)}.")
        return [levels[level]["num_chs"] for level in self.aux_levels] + super()._widths()

    def _pool(self, x: Any) -> Tensor:
        return torch.cat([*(level.mean((2, 3)) for level in x[:-1]), super()._pool(x[-1])], 1)

    def model_args(self) -> ModelArgs:
        return super().model_args() | {"aux_levels": self.aux_levels}

    def forward_features(self, x: Tensor) -> Any:
        """A list: each auxiliary level's map [B, C, H, W], then the backbone's final features."""
        final, levels = self.backbone.forward_intermediates(x, indices=self.aux_levels)
        return [*levels, final]


def _check_pool(global_pool: str | None, num_classes: int) -> str | None:
    if global_pool == "" and num_classes:
        raise InputError("A forest needs pooled features, so global_pool='' needs num_classes=0.")
    return None if global_pool is None else check_choice("global_pool", global_pool, (*POOLS, "token"))
