"""Training a tree: first as one chain, which costs a single path, and then with its branches."""

from typing import Any

from torch import nn

from ..models import Tree
from ..topology import Topology
from ..wiring.transfer import in_chain, transfer
from .loop import Curve, Trainer, seed_for
from .recipes import Recipe
from .tasks import task_for


def train_model(
    trainer: Trainer, model: Any, recipe: Recipe, teacher: nn.Module | None = None, trained: bool = False
) -> Curve:
    """One schedule runs through both phases. Models that are not branching trees have only the second.

    Args:
        trained: Whether the tree is trained already, so that the chain starts as one of its paths.
    """
    branches = isinstance(model, Tree) and len(model.topology.solvers) - len(model.exit_margins()) > 1
    start = recipe.chain_epochs if branches else 0
    curve = []
    if start:
        seed_for(trainer.seed, "chain weights")
        chain = chain_of(model)
        if trained:
            first_path = model.topology.path((len(model.counts) - 1, 0))
            transfer(model, chain, lambda node: first_path[node[0]])
        trainer.expect("tree", model, recipe, range(start, recipe.epochs))
        curve = trainer.fit("chain", chain, recipe, range(start), teacher)
        transfer(chain, model, in_chain)
    return curve + trainer.fit(task_for(model).phase, model, recipe, range(start, recipe.epochs), teacher)


def chain_of(tree: Tree) -> Tree:
    """It has an exit in each section where the tree has one with a margin."""
    pairs = zip(tree.topology.solvers, tree.solver_margins(), strict=True)
    margins = {node[0]: margin for node, margin in pairs if margin >= 0}
    topology = Topology(Topology.chain(len(tree.counts)).parents, [[section, 0] for section in margins])
    head: dict[str, Any] = {"global_pool": tree.global_pool.pool_type, "drop_rate": tree.drop.p}
    shape: dict[str, Any] = {"num_classes": tree.num_classes, "in_chans": tree.in_chans}
    return Tree(tree.blueprint, topology, exit_margins=list(margins.values()), **head, **shape)
