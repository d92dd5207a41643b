"""What a SeBoW tree or a deep forest did with one image."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from ..models.network import node_key
from ..reports.diagram import draw_tree
from ..reports.traffic import Traffic, node_name
from .heat import MIN_MAP, hiding_heat, layer_heat, sender_heat
from .steps import Account, ForestStep, Step, some


def tree_account(tree: Any, x: Tensor, names: Sequence[str], output: Tensor, taken: int) -> Account:
    topology, traffic, label = tree.topology, Traffic.of(tree), int(output.argmax())
    end = topology.solvers[taken]
    path, solver = topology.path(end), tree.solvers[node_key(end)]
    has_class_token = tree.blueprint.copy and tree.blueprint.copy.class_token

    def usual(node: Any, exits: bool = False) -> list[str] | None:
        if traffic is None:
            return None
        return [names[each] for each, _ in traffic.usual((traffic.solvers if exits else traffic.nodes)[node], node[0])]

    def heat_of(node: Any, maps: Tensor, choice: int, sender: Any = None) -> Tensor:
        """For a node's sender, or else for the solver. Exact from its maps, unless those are too coarse."""
        own = maps.shape[1] // 2 if has_class_token and not topology.children(node) else None  # The rest has no place.
        heat = (
            sender_heat(sender, maps, choice) if sender else layer_heat(solver.weight[:, :own], maps[:, :own], choice)
        )
        if len(heat) >= MIN_MAP:
            return heat
        learners = [tree.learners[section][index] for section, index in topology.path(node)]
        return hiding_heat(
            nn.Sequential(*learners, *([sender] if sender else [tree.global_pool, solver])), image, choice
        )

    image, route, turns, sentences = x, [], {}, []
    for node, target in zip(path, [*path[1:], end], strict=True):
        x = tree.learners[node[0]][node[1]](x)
        targets, number = [*topology.children(node), *[node] * (node in topology.solvers)], topology.nodes.index(node)
        titles = ["exit" if each == node else node_name(each) for each in targets]
        choices = dict(zip(titles, tree.choose(number, x)[0].exp().tolist(), strict=True)) if len(targets) > 1 else {}
        option = targets.index(target)
        probability = choices.get(titles[option], 1.0)
        if choices and target == node and tree.sure_exits[number]:
            sentences.append("It was sure enough to leave early.")
            turns[node_name(node)] = "leaving early", heat_of(node, x, label)
        elif choices and node_key(node) in tree.senders:
            classes = usual(target, exits=target == node)
            way = (
                f"the way of {some(classes, 4)}"
                if classes
                else "its exit"
                if target == node
                else f"branch {titles[option]}"
            )
            sentences.append(f"{'Then it' if sentences else 'It'} took {way} ({probability:.0%}).")
            turns[node_name(node)] = f"taking {way}", heat_of(node, x, option, tree.senders[node_key(node)])
        share = traffic.share(traffic.nodes[node]) if traffic else None
        route.append(Step(node_name(node), share, usual(node), choices, probability))

    sentences.append(f"{'There the' if sentences else 'The'} answer was {names[label]} ({output[label].exp():.0%}).")
    passing = 1.0
    if traffic and (remaining := traffic.remaining[end[0]][label]):
        # An exit with a margin takes the easy images of any class, so only the way to it counts.
        passing = float((traffic.nodes if solver.margin >= 0 else traffic.solvers)[end][label] / remaining)
    disagrees = passing < 1 / 3
    if disagrees:
        sentences.append(f"The route and the answer disagree: only {passing:.0%} of {names[label]} images go this way.")
    heat = heat_of(end, x, label)
    return Account(" ".join(sentences), route, heat, turns, disagrees, draw_tree(topology, traffic, names, end))


def forest_account(forest: Any, x: Tensor, names: Sequence[str], output: Tensor) -> Account:
    nodes, probabilities = (part[0].tolist() for part in forest.routes(x))
    route = [ForestStep(tree, *turns) for tree, turns in enumerate(zip(nodes, probabilities, strict=True))]
    return Account(
        f"Its {len(route)} trees together said {names[int(output.argmax())]} ({output.max().exp():.0%}).", route
    )
