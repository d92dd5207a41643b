"""After training: set a tree's exits to its budget, and take out those that are not worth keeping."""

from collections.abc import Sequence
from typing import Any

from ..models import Tree
from ..models.exits import MAX_MARGIN
from ..reports.costs import measure
from ..reports.traffic import node_name
from ..search.exits import choose_margins
from ..training.loop import Trainer
from .plan import Plan, create_model


def fit_exits(trainer: Trainer, plan: Plan, class_names: list[str], tree: Tree) -> Tree:
    assert plan.exit_budget
    closed = _rebuilt(tree, plan, class_names, tree.topology.exits, [MAX_MARGIN] * len(tree.topology.exits))
    _, survey = trainer.survey(closed, plan.recipe)
    macs = [path.macs for path in measure(closed, plan.config["input_size"])[1]]
    margins = choose_margins(tree.topology, survey.taken, survey.leads, survey.losses, macs, plan.exit_budget)
    fates = (
        f"{node_name(node)} at a lead of {margins[node]:.2f}" if node in margins else f"{node_name(node)} dropped"
        for node in tree.topology.solvers
        if tree.topology.children(node)
    )
    trainer.say(f"Exits, for a mean of at most {plan.exit_budget:,} MACs: {', '.join(fates)}.")
    return _rebuilt(tree, plan, class_names, list(map(list, margins)), list(margins.values()))


def _rebuilt(tree: Tree, plan: Plan, names: list[str], exits: Sequence[list[int]], margins: list[float]) -> Tree:
    new: Any = create_model(plan, names, topology=tree.topology.parents, exits=exits, exit_margins=margins)
    state = tree.state_dict()
    new.load_state_dict({name: state[name] for name in new.state_dict()}, assign=True)
    return new
