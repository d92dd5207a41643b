"""What a SeBoW tree did with one image."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

from torch import Tensor, nn

from ..core.topology import Node, node_name
from ..runs.reports.diagram import draw_tree
from ..runs.reports.traffic import Traffic
from ..serving.heat import MIN_MAP, hiding_heat, layer_heat
from ..serving.story import Account, Turn, account_of, answer_in_words
from .network import node_key
from .picture import traffic_of
from .senders import PooledSender, Sender
from .tree import Tree

EXIT = "exit"
# A route is unusual for a class if less than this share of its images takes it.
USUAL = 1 / 3


@dataclass(frozen=True)
class Step:
    """One node that ran.

    Args:
        traffic, classes: The share of held-out images that pass here, and their usual classes. None if not recorded.
        choices: The probability of each way on, and of `"exit"`. Empty where there is no choice.
        probability: That of the choice taken.
    """

    node: str
    traffic: float | None
    classes: list[str] | None
    choices: dict[str, float]
    probability: float

    def __str__(self) -> str:
        line = f"node {self.node}"
        if self.traffic == 1:
            line += " (all images)"
        elif self.traffic is not None:
            usual = f", usually {_listed(self.classes, 8)}" if self.classes else ""
            line += f" ({self.traffic:.0%} of images{usual})"
        ranked = sorted(self.choices.items(), key=lambda choice: -choice[1])
        ways = " over ".join(f"{target} ({probability:.1%})" for target, probability in ranked)
        return f"{line}: chose {ways}" if ways else line


@account_of.register
def tree_account(tree: Tree, x: Tensor, names: Sequence[str], output: Tensor, taken: Tensor) -> Account:
    topology = tree.topology
    traffic = traffic_of(tree)
    label = int(output.argmax())
    end = topology.solvers[int(taken)]
    path = topology.path(end)

    route = []
    turns = {}
    sentences: list[str] = []
    maps = x
    for node, target in zip(path, [*path[1:], end], strict=True):
        maps = tree.learners[node[0]][node[1]](maps)
        leaves = target == node
        choices = _choices(tree, node, maps)
        title = EXIT if leaves else node_name(target)
        probability = choices.get(title, 1.0)
        if choices and leaves and tree.sure_exits[topology.nodes.index(node)]:
            sentences.append(
                f"{'It' if sentences else 'The image'} reached an early exit that was sure enough to answer."
            )
            turns[node_name(node)] = Turn("leaving early", _solver_heat(tree, node, x, maps, label))
        elif choices and node_key(node) in tree.senders:
            way = _way(_usual_classes(traffic, target, names, leaves), title)
            sentences.append(f"{'Then it' if sentences else 'The image'} went to {way} ({probability:.1%}).")
            turns[node_name(node)] = Turn(way, _sender_heat(tree, node, x, maps, list(choices).index(title)))
        share = traffic.share(traffic.nodes[node]) if traffic else None
        route.append(Step(node_name(node), share, _usual_classes(traffic, node, names), choices, probability))

    sentences.append(f"{'There the' if sentences else 'The'} answer was {answer_in_words(tree, names, output)}.")
    passing = _share_of_class(tree, traffic, end, label)
    if passing < USUAL:
        sentences.append(f"This route is unusual for {names[label]}: only {passing:.0%} of its images take it.")
    return Account(
        story=" ".join(sentences),
        route=route,
        lines=_lines(route),
        heat=_solver_heat(tree, end, x, maps, label),
        turns=turns,
        disagrees=passing < USUAL,
        diagram=draw_tree(topology, traffic, names, end),
    )


def _lines(route: Sequence[Step]) -> list[str]:
    """Nodes that follow one another with no choice share a line."""
    lines = []
    nodes = []
    for step in route:
        nodes.append(step.node)
        if step.choices or step is route[-1]:
            lines.append(str(replace(step, node=" > ".join(nodes))))
            nodes = []
    return lines


def _choices(tree: Tree, node: Node, maps: Tensor) -> dict[str, float]:
    """The probability of each way on from a node, in its sender's order. It is empty where there is only one."""
    titles = [node_name(child) for child in tree.topology.children(node)]
    if node in tree.topology.solvers:
        titles.append(EXIT)
    if len(titles) == 1:
        return {}
    probabilities = tree.choose(tree.topology.nodes.index(node), maps)[0].exp()
    return dict(zip(titles, probabilities.tolist(), strict=True))


def _usual_classes(
    traffic: Traffic | None, node: Node, names: Sequence[str], leaving: bool = False
) -> list[str] | None:
    """The classes that usually pass a node, or leave there."""
    if traffic is None:
        return None
    counts = traffic.solvers[node] if leaving else traffic.nodes[node]
    return [names[label] for label, _ in traffic.usual(counts, node[0])]


def _way(classes: list[str] | None, title: str) -> str:
    if classes:
        return f"the {'exit' if title == EXIT else 'branch'} for {_listed(classes, 4)}"
    return "an early exit" if title == EXIT else f"branch {title}"


def _listed(names: Sequence[str], most: int) -> str:
    *first, last = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most + 1 else names
    return f"{', '.join(first)} and {last}" if first else last


def _share_of_class(tree: Tree, traffic: Traffic | None, end: Node, label: int) -> float:
    """The share of a class's images that goes to this solver, or 1 if that is not known."""
    if traffic is None or not traffic.remaining[end[0]][label]:
        return 1.0
    # An exit with a margin takes the easy images of any class, so only the way to it counts.
    counts = traffic.nodes[end] if tree.solvers[node_key(end)].margin >= 0 else traffic.solvers[end]
    return float(counts[label] / traffic.remaining[end[0]][label])


def _sender_heat(tree: Tree, node: Node, x: Tensor, maps: Tensor, choice: int) -> Tensor:
    """Exact from the node's maps, unless those are too coarse or the sender is of another kind."""
    sender = tree.senders[node_key(node)]
    if type(sender) is Sender or type(sender) is PooledSender:
        heat = sender_heat(sender, maps, choice)
        if len(heat) >= MIN_MAP:
            return heat
    return hiding_heat(_chain(tree, node, sender), x, choice)


def _solver_heat(tree: Tree, node: Node, x: Tensor, maps: Tensor, label: int) -> Tensor:
    """The same for its solver."""
    solver = tree.solvers[node_key(node)]
    channels = maps.shape[1]
    if tree.blueprint.copy and tree.blueprint.copy.class_token and not tree.topology.children(node):
        channels //= 2  # The other half is the class token, which has no place.
    heat = layer_heat(solver.weight[:, :channels], maps[:, :channels], label)
    if len(heat) >= MIN_MAP:
        return heat
    unlimited = copy(solver).train()  # In eval mode, its limits would flatten the heat of a sure image.
    return hiding_heat(_chain(tree, node, tree.global_pool, unlimited), x, label)


def _chain(tree: Tree, node: Node, *last: nn.Module) -> nn.Module:
    """The learners down to a node, and then these layers."""
    learners = [tree.learners[section][index] for section, index in tree.topology.path(node)]
    return nn.Sequential(*learners, *last)


def sender_heat(sender: Sender | PooledSender, maps: Tensor, choice: int) -> Tensor:
    """A class activation map (Zhou et al., 2016): [1, C, H, W] -> [H, W].

    A sender pools and then applies a linear layer, so the map is exact: its mean is the logit of `choice` less the
    mean logit, apart from the biases.
    """
    return layer_heat(sender.fc.weight, sender.features(maps), choice)
