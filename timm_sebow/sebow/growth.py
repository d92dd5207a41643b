"""Training a tree: first as one chain, which costs a single path, and then with its branches."""

from torch import nn

from ..core.topology import Topology
from ..training.checkpoints import Curve
from ..training.loop import Trainer, seed_for
from ..training.recipe import Recipe
from .transfer import in_chain, transfer
from .tree import Tree


def train_model(
    trainer: Trainer, model: nn.Module, recipe: Recipe, teacher: nn.Module | None = None, trained: bool = False
) -> Curve:
    """One schedule runs through both phases. Models that are not branching trees have only the second.

    Args:
        trained: Whether the tree is trained already, so that the chain starts as one of its paths.
    """
    if not (isinstance(model, Tree) and _branches(model) and recipe.chain_epochs):
        return trainer.fit("tree" if isinstance(model, Tree) else "model", model, recipe, teacher=teacher)

    seed_for(trainer.seed, "chain weights")
    chain = chain_of(model)
    if trained:
        first_path = model.topology.path((len(model.counts) - 1, 0))
        transfer(model, chain, lambda node: first_path[node[0]])
    branch_epochs = range(recipe.chain_epochs, recipe.epochs)
    trainer.expect("tree", model, recipe, branch_epochs)
    curve = trainer.fit("chain", chain, recipe, range(recipe.chain_epochs), teacher)
    transfer(chain, model, in_chain)
    return curve + trainer.fit("tree", model, recipe, branch_epochs, teacher)


def _branches(tree: Tree) -> bool:
    """An exit with a margin is no branch."""
    return len(tree.topology.solvers) - len(tree.exit_margins()) > 1


def chain_of(tree: Tree) -> Tree:
    """It has an exit in each section where the tree has one with a margin."""
    pairs = zip(tree.topology.solvers, tree.solver_margins(), strict=True)
    margins = {node[0]: margin for node, margin in pairs if margin >= 0}
    topology = Topology(Topology.chain(len(tree.counts)).parents, [[section, 0] for section in margins])
    return Tree(
        tree.blueprint,
        topology,
        exit_margins=list(margins.values()),
        global_pool=tree.global_pool.pool_type,
        drop_rate=tree.drop.p,
        num_classes=tree.num_classes,
        in_chans=tree.in_chans,
    )
