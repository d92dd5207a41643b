"""Training a tree: first as one chain, which costs a single path, and then with its branches."""

from typing import Any

import torch

from ..models import Tree
from ..topology import Topology
from ..wiring.transfer import in_chain, transfer
from .loop import Curve, Trainer, derive_seed
from .recipes import Recipe
from .tasks import task_for


def train_model(trainer: Trainer, model: Any, recipe: Recipe, trained: bool = False) -> Curve:
    """One schedule runs through both phases. Models that are not branching trees have only the second.

    If the tree is `trained` already, the chain starts as one of its paths.
    """
    branches = isinstance(model, Tree) and len(model.topology.solvers) - len(model.exit_margins()) > 1
    start, curve = recipe.chain_epochs if branches else 0, []
    if start:
        torch.manual_seed(derive_seed(trainer.seed, "chain weights"))
        chain = chain_of(model)
        if trained:
            transfer(model, chain, lambda node: model.topology.path((len(model.counts) - 1, 0))[node[0]])
        trainer.expect("tree", model, recipe, range(start, recipe.epochs))
        curve = trainer.fit("chain", chain, recipe, range(start))
        transfer(chain, model, in_chain)
    else:
        trainer.forecast.pop("tree", None)
    return curve + trainer.fit(task_for(model).phase, model, recipe, range(start, recipe.epochs))


def chain_of(tree: Tree) -> Tree:
    """It has an exit in each section where the tree has one with a margin."""
    pairs = zip(tree.topology.solvers, tree.solver_margins(), strict=True)
    margins = {node[0]: margin for node, margin in pairs if margin >= 0}
    topology = Topology(Topology.chain(len(tree.counts)).parents, [[section, 0] for section in margins])
    head: dict[str, Any] = {"global_pool": tree.global_pool.pool_type, "drop_rate": tree.drop.p}
    shape: dict[str, Any] = {"num_classes": tree.num_classes, "in_chans": tree.in_chans}
    return Tree(tree.blueprint, topology, exit_margins=list(margins.values()), **head, **shape)
