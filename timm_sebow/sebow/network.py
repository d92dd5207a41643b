"""What supernets and trees share: learners in sections, senders, solvers, Eq. 3, and timm's model interface."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timm.layers import SelectAdaptivePool2d, get_device_dtype
from timm.models import checkpoint
from timm.models._features import feature_take_indices
from torch import Tensor, nn

from ..core.base import ModelArgs, TimmModel
from ..core.layers import POOLS
from ..core.solver import NO_MARGIN, Solver, check_classes
from ..core.topology import Node
from ..errors import InputError, check_choice, check_int
from .choices import followed
from .mothers.blueprint import Blueprint
from .senders import create_sender, is_built_in, sender_class

FORMAT_VERSION = 8


class Trace(NamedTuple):
    """One pass through every node, for B images, N nodes, L solvers and K classes.

    Args:
        node_reach: [B, N] The log-probability that an image reaches each node (Eq. 4), section by section.
        solver_reach: [B, L] The same for each solver.
        solver_output: [B, L, K] Each solver's log-probabilities of the classes.
        taken: [B] The solver that an image meets if every sender's first choice is followed.
        pooled: For each solver, its input [B, C].
        maps: For each solver, the same before pooling [B, C, H, W].
    """

    node_reach: Tensor
    solver_reach: Tensor
    solver_output: Tensor
    taken: Tensor
    pooled: Sequence[Tensor] = ()
    maps: Sequence[Tensor] = ()


def mix(solver_reach: Tensor, solver_output: Tensor) -> Tensor:
    """Eq. 3 in log space: [B, L] and [B, L, K] -> [B, K]. It mixes distributions, never logits."""
    return (solver_reach.unsqueeze(2) + solver_output).logsumexp(1)


def node_key(node: Node) -> str:
    """A node's name in `senders` and `solvers`."""
    return f"{node[0]}_{node[1]}"


class Network(TimmModel):
    """Subclasses say how maps flow (`_maps`) and how probability flows (`_reach`).

    Nodes are numbered section by section. The forward pass keeps to what TorchScript and fx can follow.

    Args:
        counts: Learners per section.
        choices: For each node that has a sender, in order, its number of choices.
        solver_nodes: The nodes that have a solver, in order.
        margins: For each solver, its margin, if any has one.
        sender, sender_module: The name of a registered sender, and where a saved model says that it was defined.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        counts: Sequence[int],
        choices: Mapping[Node, int],
        solver_nodes: Sequence[Node],
        margins: Sequence[float] | None = None,
        sender: str | None = None,
        sender_module: str | None = None,
        num_classes: int = 1000,
        in_chans: int = 3,
        global_pool: str = "avg",
        drop_rate: float = 0.0,
    ) -> None:
        super().__init__()
        self.blueprint = blueprint
        default_sender = "pooled" if blueprint.copy else "conv"
        self.sender_kind = default_sender if sender is None else sender
        self.sender_module = sender_class(self.sender_kind, sender_module).__module__
        self.in_chans = check_int("in_chans", in_chans, 1, 1024)
        self.drop = nn.Dropout(drop_rate)
        self.grad_checkpointing = False
        self.inference = "multi_path"

        sections = blueprint.sections(in_chans)
        self.counts = list(counts)
        self.starts = [sum(counts[:section]) for section in range(len(counts) + 1)]
        self.learners: Any = nn.ModuleList(
            nn.ModuleList(section.learner() for _ in range(count))
            for section, count in zip(sections, counts, strict=True)
        )
        self.feature_info: list[dict[str, Any]] = [
            {"num_chs": count * section.channels, "reduction": section.reduction, "module": f"learners.{index}"}
            for index, (section, count) in enumerate(zip(sections, counts, strict=True))
        ]

        self.sender_nodes = [self.starts[section] + index for section, index in choices]
        self.senders = nn.ModuleDict()
        for node, count in choices.items():
            channels = sections[node[0]].channels
            width = blueprint.width[node[0]]
            self.senders[node_key(node)] = create_sender(self.sender_kind, channels, width, count)

        self.solver_nodes = [self.starts[section] + index for section, index in solver_nodes]
        self.solver_keys = [node_key(node) for node in solver_nodes]
        self.solver_channels = [sections[section].channels for section, _ in solver_nodes]
        self.feature_parts = [*self.solver_channels, len(solver_nodes)]
        self.num_features = sum(self.feature_parts)
        self.head_hidden_size = self.num_features
        self._margins = list(margins or [NO_MARGIN] * len(solver_nodes))  # For the next solvers that are made.
        self.solvers: Any = nn.ModuleDict()
        self.reset_classifier(num_classes, global_pool)

    def _maps(self, x: Tensor) -> list[Tensor]:
        """Every node's output."""
        raise NotImplementedError

    def _reach(self, root: Tensor, choices: list[Tensor]) -> Tensor:
        """Zeros [B] and each sender's log-probabilities -> the log-reach of every node, then every solver [B, N+L]."""
        raise NotImplementedError

    @torch.jit.ignore
    def model_args(self) -> ModelArgs:
        args = {"format_version": FORMAT_VERSION, **self.blueprint.model_args(), "sender": self.sender_kind}
        return args if is_built_in(self.sender_kind) else args | {"sender_module": self.sender_module}

    @torch.jit.ignore
    def group_matcher(self, coarse: bool = False) -> dict[str, str]:
        return {"stem": r"^learners\.0\.|^senders\.0_", "blocks": r"^(?:learners|senders|receivers)\.(\d+)"}

    @torch.jit.ignore
    def set_grad_checkpointing(self, enable: bool = True) -> None:
        self.grad_checkpointing = enable

    @torch.jit.ignore
    def get_classifier(self) -> nn.Module:
        return self.solvers

    @torch.jit.ignore
    def solver_margins(self) -> list[float]:
        return [solver.margin for solver in self.solvers.values()] or self._margins

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        check_classes(num_classes)
        if global_pool is None:
            global_pool = self.global_pool.pool_type or ("avg" if num_classes else "")
        pool = check_choice("global_pool", global_pool, POOLS)
        if num_classes and not pool:
            raise InputError("Solvers need pooled features, so global_pool='' needs num_classes=0.")
        self.num_classes = num_classes
        self.global_pool: Any = SelectAdaptivePool2d(pool_type=pool, flatten=bool(pool)).train(self.training)
        placement = get_device_dtype(self)
        self._margins = self.solver_margins()
        self.solvers = nn.ModuleDict(
            {
                key: Solver(channels, num_classes, margin, **placement)
                for key, channels, margin in zip(self.solver_keys, self.solver_channels, self._margins, strict=True)
                if num_classes
            }
        ).train(self.training)

    @torch.jit.unused
    def _checkpointed(self, section: int, index: int, x: Tensor) -> Tensor:
        return checkpoint(self.learners[section][index], x)

    def _choices(self, maps: list[Tensor]) -> list[Tensor]:
        choices: list[Tensor] = []
        for index, sender in enumerate(self.senders.values()):
            choices.append(sender(maps[self.sender_nodes[index]]).float().log_softmax(1))
        return choices

    def _weights(self, choices: list[Tensor], single_path: bool) -> list[Tensor]:
        """What each choice counts for in the output, as logarithms."""
        return choices

    def _log_reach(self, x: Tensor, choices: list[Tensor]) -> Tensor:
        return self._reach(torch.zeros_like(x[:, 0, 0, 0], dtype=torch.float32), choices)

    def _solve(self, pooled: list[Tensor]) -> Tensor:
        """One [B, C] per solver -> log-probabilities [B, L, K]."""
        logits: list[Tensor] = []
        for index, solver in enumerate(self.solvers.values()):
            logits.append(solver(self.drop(pooled[index])))
        return torch.stack(logits, 1).float().log_softmax(2)

    def trace(self, x: Tensor) -> Trace:
        """Run every node, and give the `Trace`: the parts that losses and statistics are made of. A tree has this too.

        Args:
            x: Images [B, C, H, W].
        """
        maps = self._maps(x)
        choices = self._choices(maps)
        nodes = len(maps)
        reach = self._log_reach(x, self._weights(choices, False))
        taken = self._log_reach(x, [followed(choice.detach(), 0.5) for choice in choices])[:, nodes:].argmax(1)
        maps = [maps[node] for node in self.solver_nodes]
        pooled = [self.global_pool(solver_map) for solver_map in maps]
        return Trace(reach[:, :nodes], reach[:, nodes:], self._solve(pooled), taken, pooled, maps)

    def _is_single_path(self) -> bool:
        return self.inference == "single_path" and not self.training

    def _features(self, x: Tensor, maps: list[Tensor]) -> Tensor:
        last = maps[-1]
        height = last.shape[2]
        width = last.shape[3]
        parts: list[Tensor] = []
        for node in self.solver_nodes:
            in_last_section = node >= self.starts[-2]
            parts.append(maps[node] if in_last_section else F.adaptive_avg_pool2d(maps[node], (height, width)))
        weights = self._weights(self._choices(maps), self._is_single_path())
        reach = self._log_reach(x, weights)[:, len(maps) :].exp().to(last.dtype)
        parts.append(reach[:, :, None, None].expand(-1, -1, height, width))
        return torch.cat(parts, 1)

    def forward_features(self, x: Tensor) -> Tensor:
        """[B, num_features, H, W]: each solver's map, then each solver's reach probability as a constant channel."""
        return self._features(x, self._maps(x))

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        x = self.global_pool(x)
        if pre_logits or self.num_classes == 0:
            return x
        parts = x.split(self.feature_parts, 1)
        reach = parts[-1].float().clamp(min=1e-37).log()
        return mix(reach, self._solve([parts[index] for index in range(len(self.solver_channels))])).to(x.dtype)

    def forward_intermediates(
        self,
        x: Tensor,
        indices: int | list[int] | None = None,
        norm: bool = False,
        stop_early: bool = False,
        output_fmt: str = "NCHW",
        intermediates_only: bool = False,
    ) -> list[Tensor] | tuple[Tensor, list[Tensor]]:
        """One level per section: its learners' maps, concatenated. `norm` and `stop_early` have no effect."""
        assert output_fmt == "NCHW", "The output format must be NCHW."
        wanted, _ = feature_take_indices(len(self.counts), indices)
        maps = self._maps(x)
        levels = [torch.cat(maps[self.starts[section] : self.starts[section + 1]], 1) for section in wanted]
        if intermediates_only:
            return levels
        return self._features(x, maps), levels

    def _from_every_node(self, x: Tensor) -> Tensor:
        """The output of either kind of inference, with no branch on the data."""
        if self.num_classes == 0:
            return self.forward_head(self.forward_features(x))
        # Not through `forward_features`, whose channels would round the reach to bf16 under autocast.
        maps = self._maps(x)
        weights = self._weights(self._choices(maps), self._is_single_path())
        reach = self._log_reach(x, weights)[:, len(maps) :]
        return mix(reach, self._solve([self.global_pool(maps[node]) for node in self.solver_nodes])).to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        """Images [B, C, H, W] -> log-probabilities [B, K]."""
        return self._from_every_node(x)
