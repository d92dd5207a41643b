"""The look tree: a cascade of pretrained models, which an image leaves at the first that is sure of its class."""

import math
import reprlib
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, ClassVar, cast

import torch
import torch.nn.functional as F
from timm.layers import get_device_dtype
from torch import Tensor, nn

from ..config.base import Probability, checked, checker_of
from ..core.base import ModelArgs
from ..core.costs import Cost, run_counted, total
from ..core.hierarchy import Hierarchy
from ..core.memory import Remembering, contrast
from ..core.resizing import adapted, conversion
from ..core.routed import INFERENCES, Passage, Stage
from ..core.solver import KEEP_KNOWN, Answer, Solver, check_classes
from ..core.targets import targets_of, warn_of_target
from ..errors import InputError, check_choice, check_int
from .backbones import Backbone, Look
from .cascade import HOLD, goes_on, refined, route
from .novelty import MAX_PROTOTYPES, OutOfDistributionSolver

FORMAT_VERSION = 3
MAX_LOOKS = 8
_PROBABILITY = checker_of(Probability)


class LookTree(Remembering):
    """The input is normalised as for `input_look`. Solver i reads the features of looks 0 to i.

    If look i has a classifier of its own for the tree's classes, solver i reads only those logits, as they are.

    A solver remembers the first part of its look alone, and not centred: among few classes, centred strangers look
    like any.

    Args:
        threshold: The probability that a class must exceed for an image to leave.
        hold: The same for a group to bind the later looks, unless `threshold` is higher.
        prototypes: If above 0, each learned solver but the last is an `OutOfDistributionSolver`.
        inference: Both kinds give the same answer. `multi_path` runs every look on every image.
        traffic: The `shares` of held-out images that the looks answered, and the `threshold` at which they did. It
            serves pictures and explanations only.
    """

    centre: Tensor
    scale: Tensor
    if TYPE_CHECKING:  # TorchScript would try to compile the type.
        shares: list[float] | None
        """Of the images that each look answers, if they were measured at the present threshold."""
    is_cascade = True
    centres_memory = False
    __jit_unused_properties__: ClassVar[list[str]] = [*Remembering.__jit_unused_properties__, "feature_info"]

    def __init__(
        self,
        looks: Sequence[object],
        hierarchy: dict[str, object] | None = None,
        threshold: float = 0.9,
        hold: float = HOLD,
        inference: str = "multi_path",
        num_classes: int = 1000,
        in_chans: int = 3,
        global_pool: str = "avg",
        drop_rate: float = 0.0,
        prototypes: int = 0,
        drop_path_rate: float = 0.0,
        traffic: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.looks = resolve_looks(looks)
        self.in_chans = check_int("in_chans", in_chans, 1, 1024)
        self.hold = checked("hold", hold, _PROBABILITY)
        self.prototypes = check_int("prototypes", prototypes, 0, MAX_PROTOTYPES)
        self.drop = nn.Dropout(drop_rate)

        sharers: list[list[Look]] = []
        self.backbone_of = []
        for look in self.looks:
            place = next((place for place, group in enumerate(sharers) if look.shares_with(group[0])), len(sharers))
            if place == len(sharers):
                sharers.append([])
            sharers[place].append(look)
            self.backbone_of.append(place)
        # The backbones, under the name that saved weights have for them.
        self.viewers: Any = nn.ModuleList(
            Backbone(group[0], {look.size for look in group}, in_chans, drop_path_rate=drop_path_rate or None)
            for group in sharers
        )
        given = input_look(self.looks)
        conversions = [conversion((given.mean, given.std), (look.mean, look.std), in_chans) for look in self.looks]
        self.sizes = [look.size for look in self.looks]
        # TorchScript cannot tell the type of an empty list, so each starts with a number that is not used.
        self.scales = [[0.0, *scale] for scale, _ in conversions]
        self.shifts = [[0.0, *shift] for _, shift in conversions]
        self.parts = [cast(Backbone, self.viewers[place]).widths for place in self.backbone_of]
        self.own_classes = [look.classes for look in self.looks]
        self.has_teacher = self.own_classes[-1] > 0
        self.ends = [0, *accumulate(map(sum, self.parts))]
        self.num_features = self.ends[-1]
        self.head_hidden_size = self.num_features
        self.register_buffer("centre", torch.zeros(self.num_features))
        self.register_buffer("scale", torch.ones(self.num_features))

        self.reset_classifier(num_classes, global_pool)
        self.threshold = checked("threshold", threshold, _PROBABILITY)
        self.set_inference(inference)
        # Loaded with another `num_classes`, the tree has new solvers, of which the groups and shares say nothing.
        groups = None if hierarchy is None else Hierarchy.from_json(hierarchy)
        if groups and groups.classes == num_classes:
            self.set_hierarchy(groups)
            self.shares = _shares_at(self.threshold, traffic, len(self.looks))

    def set_threshold(self, threshold: float) -> None:
        """The dial, from 0 to 1. At 0 every image leaves after the first look, and at 1 every image gets the last."""
        if checked("threshold", threshold, _PROBABILITY) != self.threshold:
            if len(self.looks) > 1 and targets_of(self):
                warn_of_target(f"at a threshold of {self.threshold:g}")
            self.threshold = float(threshold)
            self.shares = None

    def record_traffic(self, class_traffic: list[list[int]]) -> None:
        answered = [sum(counts) for counts in class_traffic]
        self.shares = [count / sum(answered) for count in answered]

    def set_inference(self, inference: str) -> None:
        self.inference = check_choice("inference", inference, INFERENCES)

    def set_hierarchy(self, hierarchy: Hierarchy) -> None:
        self.hierarchy: Hierarchy = hierarchy
        self.layout = hierarchy.layout

    @torch.jit.ignore
    def model_args(self) -> ModelArgs:
        """The architecture in full, as `config.json` stores it."""
        return {
            "format_version": FORMAT_VERSION,
            "looks": [look.to_json() for look in self.looks],
            "threshold": self.threshold,
            "hold": self.hold,
            "prototypes": self.prototypes,
            "hierarchy": self.hierarchy.to_json(),
            "traffic": {"threshold": self.threshold, "shares": list(self.shares)} if self.shares else None,
        }

    def __prepare_scriptable__(self) -> "LookTree":
        """TorchScript cannot compile the `forward_intermediates` of most mothers, so it gets a trace of such a look."""
        if not any(backbone.reads_depths for backbone in self.viewers):
            return self
        tree = deepcopy(self)
        backbones = []
        for look, place in enumerate(tree.backbone_of):
            backbone = tree.viewers[place]
            if backbone.reads_depths:
                side = tree.sizes[look]
                example = tree.centre.new_zeros(2, tree.in_chans, side, side)
                backbone = torch.jit.trace(backbone, example, check_trace=False)
            backbones.append(backbone)
        tree.viewers = nn.ModuleList(backbones)
        tree.backbone_of = list(range(len(backbones)))
        return tree

    @torch.jit.ignore
    def group_matcher(self, coarse: bool = False) -> dict[str, str]:
        return {"viewers": r"^viewers\.(\d+)"}

    @torch.jit.ignore
    def set_grad_checkpointing(self, enable: bool = True) -> None:
        for backbone in self.viewers:
            backbone.mother.set_grad_checkpointing(enable)

    @torch.jit.ignore
    def get_classifier(self) -> nn.Module:
        return self.solvers

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        """Each mother pools in its own way, so `global_pool` only says whether features are flat or [B, C, 1, 1]."""
        self.num_classes = check_classes(num_classes)
        self.global_pool = check_choice("global_pool", "avg" if global_pool is None else global_pool, ("avg", ""))
        if num_classes and not self.global_pool:
            raise InputError("Solvers need pooled features, so global_pool='' needs num_classes=0.")
        pairs = zip(self.ends[1:], self.own_classes, strict=True)
        self.starts = [end - classes if 0 < classes == num_classes else 0 for end, classes in pairs]
        solvers = [self._new_solver(look) for look in range(len(self.looks)) if num_classes]
        self.solvers: Any = nn.ModuleList(solvers).train(self.training)
        self.set_hierarchy(Hierarchy.flat(max(1, num_classes)))
        self.shares = None

    def _new_solver(self, look: int) -> Solver:
        arguments = {"remembered": self.parts[look][0], **get_device_dtype(self.viewers)}
        channels = self.ends[look + 1] - self.starts[look]
        if self.starts[look]:
            solver = Solver(channels, self.num_classes, **arguments)
            nn.init.eye_(solver.weight)
            nn.init.zeros_(solver.bias)
            return solver
        if self.prototypes and look < len(self.looks) - 1:
            return OutOfDistributionSolver(
                channels, self.num_classes, self.prototypes, sum(self.parts[look]), **arguments
            )
        return Solver(channels, self.num_classes, **arguments)

    def shown(self, look: int, x: Tensor) -> Tensor:
        """The model's input -> that of a look's mother."""
        return adapted(x, [self.sizes[look], self.sizes[look]], self.scales[look][1:], self.shifts[look][1:])

    def view(self, look: int, x: Tensor) -> Tensor:
        """Images [B, C, H, W] -> one look's features [B, width]."""
        x = self.shown(look, x)
        for index, backbone in enumerate(self.viewers):
            if index == self.backbone_of[look]:
                x = backbone(x)
        return x

    def centred(self, look: int, view: Tensor) -> Tensor:
        """As solvers read them: centred and scaled, with each part but a mother's own logits of unit length."""
        start = self.ends[look]
        end = self.ends[look + 1]
        scaled = (view - self.centre[start:end]) * self.scale[start:end]
        parts = scaled.split(self.parts[look], 1)
        units = [F.normalize(parts[place], dim=1) for place in range(len(self.parts[look]))]
        if self.own_classes[look] > 0:
            units[-1] = parts[-1]
        return torch.cat(units, 1)

    def _take_look(
        self, look: int, x: Tensor, features: Tensor | None, output: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One look at images [B, C, H, W], given the features and the output of the looks before, if there were any.

        Returns the look's own view, and the features and the output so far.
        """
        view = self.view(look, x)
        centred = self.centred(look, view)
        so_far = centred if features is None else torch.cat([features, centred], 1)
        logits = so_far
        for index, solver in enumerate(self.solvers):  # TorchScript cannot index a module list by a variable.
            if index == look:
                logits = solver(so_far[:, self.starts[look] :])
        return view, so_far, refined(output, logits, self.layout, self.threshold, self.hold)

    def _descend(self, x: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Run each look only on the images that go on to it.

        Returns the log-probabilities, and for each look that ran, the rows that it saw and its view of them.
        """
        rows = torch.arange(x.shape[0], device=x.device)
        view, features, latest = self._take_look(0, x, None, None)
        output = latest
        seen = [(rows, view)]
        for look in range(1, len(self.sizes)):
            onward = goes_on(latest, self.threshold).nonzero()[:, 0]
            if onward.shape[0] == 0:
                break
            rows = rows[onward]
            view, features, latest = self._take_look(look, x[rows], features[onward], latest[onward])
            output = output.index_copy(0, rows, latest)
            seen.append((rows, view))
        return output.to(x.dtype), seen

    @torch.jit.ignore
    def answer(self, x: Tensor, keep_known: float = KEEP_KNOWN) -> Answer:
        output, seen = self._descend(x)
        taken = x.new_empty(len(x), dtype=torch.long)
        unknown = torch.empty_like(taken, dtype=torch.bool) if self.can_tell_unknown() else None
        for look, (rows, view) in enumerate(seen):
            taken[rows] = look
            if unknown is not None:
                unknown[rows] = self.solvers[look].is_unknown(view, contrast(x[rows]), keep_known)
        return Answer(output, taken, unknown)

    def _take_every_look(self, x: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        """Each look's view of every image, the log-probabilities, and the look that answers."""
        views = [self.view(look, x) for look in range(len(self.looks))]
        features = torch.cat([self.centred(look, view) for look, view in enumerate(views)], 1)
        output, taken = route(self.logits_by_look(features), self.layout, self.threshold, self.hold)
        return views, output.to(x.dtype), taken

    def trace_answer(self, x: Tensor, keep_known: float = KEEP_KNOWN) -> Answer:
        views, output, taken = self._take_every_look(x)
        return Answer(output, taken, self.unknown_in(x, views, taken, keep_known))

    def solver_list(self) -> list[Solver]:
        return list(self.solvers)

    def remembered_features(self, x: Tensor) -> tuple[list[Tensor], Tensor]:
        views, _, taken = self._take_every_look(x)
        return [view[:, : solver.remembered] for solver, view in zip(self.solvers, views, strict=True)], taken

    def first_stage(self, keep_known: float = KEEP_KNOWN) -> Stage:
        onward: list[Stage] = []
        for look in reversed(range(len(self.looks))):
            onward = [Stage(str(self.looks[look]), partial(self._pass, look, keep_known), onward)]
        return onward[0]

    def _pass(
        self, look: int, keep_known: float, x: Tensor, features: Tensor | None = None, output: Tensor | None = None
    ) -> Passage:
        view, features, output = self._take_look(look, x, features, output)
        taken = torch.full_like(output[:, 0], look, dtype=torch.long)
        unknown = self.solvers[look].is_unknown(view, contrast(x), keep_known) if self.can_tell_unknown() else None
        answer = Answer(output, taken, unknown)
        if look == len(self.looks) - 1:
            return Passage(answer)
        way = goes_on(output, self.threshold).long() - 1  # 0 is the next look, and -1 leaves.
        return Passage(answer, way, (x, features, output))

    def route_names(self) -> list[str]:
        return [" > ".join(map(str, self.looks[: last + 1])) for last in range(len(self.looks))]

    def embed(self, x: Tensor) -> Tensor:
        return self.forward_features(x).flatten(1)

    def logits_by_look(self, features: Tensor) -> list[Tensor]:
        """The features of every look [B, num_features] -> each solver's logits [B, K]."""
        logits: list[Tensor] = []
        for look, solver in enumerate(self.solvers):
            logits.append(solver(self.drop(features[:, self.starts[look] : self.ends[look + 1]])))
        return logits

    def forward_features(self, x: Tensor) -> Tensor:
        """[B, num_features, 1, 1]: the features of every look."""
        looks = [self.centred(look, self.view(look, x)) for look in range(len(self.sizes))]
        return torch.cat(looks, 1)[:, :, None, None]

    @property
    def feature_info(self) -> list[dict[str, Any]]:
        return self.viewers[0].mother.feature_info

    def forward_intermediates(
        self, x: Tensor, indices: int | list[int] | None = None, intermediates_only: bool = False, **options: Any
    ) -> list[Tensor] | tuple[Tensor, list[Tensor]]:
        """The inner maps of the first look, which every image gets. `options` are those of its mother's method."""
        mother = self.viewers[0].mother
        levels = mother.forward_intermediates(self.shown(0, x), indices, intermediates_only=True, **options)
        return levels if intermediates_only else (self.forward_features(x), levels)

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        if self.global_pool != "":
            x = x.flatten(1)
        if pre_logits or self.num_classes == 0:
            return x
        logits = self.logits_by_look(x)
        if self.training:  # An even mixture, so that every solver learns from every image.
            return (torch.stack(logits).float().log_softmax(2).logsumexp(0) - math.log(len(logits))).to(x.dtype)
        return route(logits, self.layout, self.threshold, self.hold)[0].to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        """Images [B, C, H, W] -> log-probabilities [B, K]."""
        sparse = self.inference == "single_path" and not self.training and self.num_classes > 0
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a block only under this test alone)
            if sparse and (torch.jit.is_tracing() or torch.compiler.is_exporting() or _has_no_values(x)):
                sparse = False  # A trace would freeze one route.
        return self._descend(x)[0] if sparse else self.forward_head(self.forward_features(x))

    @torch.jit.ignore
    def path_costs(self, image: Tensor) -> tuple[Cost, list[Cost]]:
        paths = []
        parts = []
        for look, solver in enumerate(self.solvers):
            _, viewing = run_counted(self.viewers[self.backbone_of[look]], self.shown(look, image))
            if self.backbone_of[look] in self.backbone_of[:look]:  # Its weights are counted already.
                viewing = viewing._replace(params=0)
            _, solving = run_counted(solver, torch.zeros_like(solver.weight[:1]))
            parts += [viewing, solving]
            paths.append(total(parts))
        return paths[-1], paths


def input_look(looks: Sequence[Look]) -> Look:
    """The look whose normalisation a tree's input has. It is the first, unless the tree stands in for a classifier."""
    return looks[-1] if looks[-1].classes else looks[0]


def resolve_looks(looks: object) -> list[Look]:
    if not isinstance(looks, list | tuple):
        raise InputError(f"looks must be a list, such as ['resnet18@160'], not {reprlib.repr(looks)}.")
    check_int("The number of looks", len(looks), 1, MAX_LOOKS)
    return [Look.resolve(look) for look in looks]


def _shares_at(threshold: float, traffic: object, looks: int) -> list[float] | None:
    """From a value that may come from a downloaded file. Shares that were measured at another threshold do not hold."""
    if traffic is None:
        return None
    if not isinstance(traffic, dict) or not isinstance(traffic.get("shares"), list):
        raise InputError(f"traffic must hold a threshold and a list of shares, not {reprlib.repr(traffic)}.")
    shares = [checked("A look's share", share, _PROBABILITY) for share in traffic["shares"]]
    return shares if traffic.get("threshold") == threshold and len(shares) == looks else None


def _has_no_values(x: Tensor | torch.fx.Proxy) -> bool:
    return isinstance(x, torch.fx.Proxy) or x.is_meta
