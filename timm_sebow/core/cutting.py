"""Cut any timm model wherever a single tensor carries all that it has computed so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, cast

import torch
from timm.models._features_fx import get_notrace_functions
from torch import Tensor, fx, nn

from .costs import count_params

END = "forward_features"
"""The name of the cut after the mother's last layer."""
# The batch size of a run on the meta device. No side of a map has it, so it shows which numbers are the batch's.
BATCH = 53


class _ShallowTracer(fx.Tracer):
    """Follows `forward_features` from block to block. What happens inside a block stays the block's business."""

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return "." in name or not isinstance(module, nn.Sequential)

    def create_args_for_root(self, root_fn: object, is_module: bool, concrete_args: object = None) -> tuple:
        """The image is the only input: any further argument keeps its default."""
        return cast(Any, type(self.root)).forward_features, [self.root, self.create_proxy("placeholder", "x", (), {})]


def _trace(mother: nn.Module) -> fx.Graph:
    return _ShallowTracer(autowrap_functions=tuple(get_notrace_functions())).trace(mother.eval())


@dataclass(frozen=True)
class Joint:
    """A place where a mother can be cut.

    Args:
        position: The index in the mother's graph of the last node before the cut.
        node: The name of the node whose value crosses it.
        layout: The order of that value's axes.
        params: The parameters of the layers before it.
    """

    position: int
    node: str
    layout: str
    channels: int
    pixels: int
    params: int


class Anatomy:
    """Where a mother can be cut, found from one run of it on the meta device."""

    def __init__(self, meta_model: nn.Module, input_size: Sequence[int]) -> None:
        graph = _trace(meta_model)
        run = fx.Interpreter(meta_model, garbage_collect_values=False, graph=graph)
        run.extra_traceback = False
        with torch.no_grad():
            run.run(torch.zeros(BATCH, *input_size, device="meta"))
        *nodes, output = graph.nodes
        # Sizes that it read off a map, which a later section gets as plain numbers.
        self.sizes = {node.name: run.env[node] for node in nodes if not _has_tensor(run.env[node])}
        self.joints: dict[str, Joint] = {}

        position = {node: index for index, node in enumerate(graph.nodes)}
        last_read = {node: max(map(position.__getitem__, node.users), default=0) for node in nodes}
        counts = (count_params(run.fetch_attr(node.target)) if node.op == "call_module" else 0 for node in nodes)
        from_image = {nodes[0]}
        live = [nodes[0]]
        name = None
        for index, (node, params) in enumerate(zip(nodes, accumulate(counts), strict=True)):
            if node.name not in self.sizes and from_image.intersection(node.all_input_nodes):
                from_image.add(node)
                live.append(node)
                name = str(node.target) if node.op == "call_module" else name
            live = [carried for carried in live if last_read[carried] > index]
            value = run.env[live[0]] if len(live) == 1 else None
            if name and params and isinstance(value, Tensor) and value.ndim in (3, 4) and len(value) == BATCH:
                layout = _layout(value, getattr(meta_model, "output_fmt", "NCHW"))
                channels = value.shape[layout.index("C")]
                key = END if node is nodes[-1] and output.args[0] is live[0] else name
                self.joints.pop(name, None)
                self.joints[key] = Joint(index, live[0].name, layout, channels, value[0].numel() // channels, params)
        if END not in self.joints:
            raise ValueError("its features are not one map or one sequence of tokens")

    def default_cuts(self, sections: int | None) -> list[str]:
        """The ends of its stages of one resolution. If they are too few, runs of blocks of about equal size."""
        # The last joint of those that have the same layers with weights before them.
        names = list({joint.params: name for name, joint in self.joints.items()}.values())
        stages = [one for one, other in pairwise(names) if self.joints[other].pixels < self.joints[one].pixels] + [END]
        sections = sections or max(2, min(4, len(stages) if len(stages) > 2 else len(names)))
        if sections <= len(stages):
            return stages[-sections:]
        if sections > len(names):
            raise ValueError(f"a single tensor passes between its layers in too few places for {sections} sections")
        cuts: list[str] = []
        for left in range(sections, 1, -1):
            start = names.index(cuts[-1]) + 1 if cuts else 0
            before = self.joints[cuts[-1]].params if cuts else 0
            aim = before + (self.joints[END].params - before) / left
            cuts.append(min(names[start : 1 - left], key=lambda name: abs(self.joints[name].params - aim)))
        return [*cuts, END]

    def cut(self, mother: nn.Module, cuts: Sequence[str]) -> list[fx.GraphModule]:
        """Sections that share its layers. Between them, maps are [B, C, H, W] and tokens are [B, C, L, 1]."""
        nodes = list(_trace(mother).nodes)
        joints = [Joint(0, nodes[0].name, "NCHW", 0, 0, 0), *(self.joints[name] for name in cuts)]
        return [fx.GraphModule(mother, self._between(nodes, *pair), "Learner") for pair in pairwise(joints)]

    def _between(self, nodes: list[fx.Node], start: Joint, stop: Joint) -> fx.Graph:
        graph = fx.Graph()
        x: Any = fx.Proxy(graph.placeholder("x", Tensor))
        copies = {start.node: from_map(x, start.layout).node}

        def number(value: Any) -> Any:
            if type(value) is int and value and value % BATCH == 0:
                return (x.size(0) * (value // BATCH)).node
            return value

        def fetch(node: fx.Node) -> Any:
            """What an earlier section made, other than its output, is a size or does not depend on the image."""
            if node.name not in copies:
                if node.name in self.sizes:
                    size = self.sizes[node.name]
                    return fx.node.map_aggregate(tuple(size) if isinstance(size, torch.Size) else size, number)
                copies[node.name] = graph.node_copy(node, fetch)
            return copies[node.name]

        wanted = {node for node in nodes[start.position + 1 : stop.position + 1] if node.name == stop.node}
        for node in reversed(nodes[start.position + 1 : stop.position + 1]):
            if not node.users or wanted.intersection(node.users):
                wanted.add(node)
        for node in filter(wanted.__contains__, nodes):
            copies[node.name] = graph.node_copy(node, fetch)
        graph.output(as_map(fx.Proxy(copies[stop.node]), stop.layout).node)
        return graph


def as_map(x: Any, layout: str) -> Any:
    if layout == "NLC":
        return x.transpose(1, 2).unsqueeze(3)
    return x.permute(0, 3, 1, 2) if layout == "NHWC" else x


def from_map(x: Any, layout: str) -> Any:
    if layout == "NLC":
        return x.squeeze(3).transpose(1, 2)
    return x.permute(0, 2, 3, 1) if layout == "NHWC" else x


def _layout(value: Tensor, stated: str) -> str:
    """The image is square, so the odd axis out is the channels'."""
    if value.ndim == 3:
        return "NLC"
    _, first, second, third = value.shape
    return "NHWC" if first == second and (second != third or stated == "NHWC") else "NCHW"


def _has_tensor(value: fx.node.Argument) -> bool:
    leaves: list[object] = []
    fx.node.map_aggregate(value, leaves.append)
    return any(isinstance(leaf, Tensor) for leaf in leaves)
