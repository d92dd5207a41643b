"""Training a tree: first as one chain, which costs a single path, and then with its branches."""

import torch
from torch import nn

from ..models import Tree
from ..models.network import node_key
from ..topology import Topology
from .loop import Curve, Trainer, derive_seed
from .recipes import Recipe


def train_model(trainer: Trainer, model: nn.Module, recipe: Recipe, trained: bool = False) -> Curve:
    """One schedule runs through both phases. Models that are not branching trees have only the second.

    If the tree is `trained` already, the chain starts as one of its paths.
    """
    branches = isinstance(model, Tree) and len(model.topology.solvers) - len(model.exit_margins()) > 1
    start = int(recipe.as_chain * recipe.epochs) if branches else 0
    curve = []
    if isinstance(model, Tree) and start:
        torch.manual_seed(derive_seed(trainer.seed, "chain weights"))
        chain = _chain(model)
        if trained:
            _copy_path(model, chain)
        curve = trainer.fit("chain", chain, recipe, range(start))
        grow(chain, model)
    return curve + trainer.fit(
        "tree" if isinstance(model, Tree) else "model", model, recipe, range(start, recipe.epochs)
    )


def _chain(tree: Tree) -> Tree:
    """It has an exit in each section where the tree has one with a margin."""
    margins = {node[0]: margin for node, margin in zip(tree.topology.nodes, tree.margins, strict=True) if margin >= 0}
    topology = Topology(Topology.chain(len(tree.counts)).parents, [[section, 0] for section in margins])
    return Tree(tree.blueprint, topology, exit_margins=list(margins.values()), num_classes=tree.num_classes)


def _copy_path(tree: Tree, chain: Tree) -> None:
    leaf = (len(tree.counts) - 1, 0)
    for section, index in tree.topology.path(leaf):
        chain.learners[section][0].load_state_dict(tree.learners[section][index].state_dict())
    chain.solvers[node_key(leaf)].load_state_dict(tree.solvers[node_key(leaf)].state_dict())


@torch.no_grad()
def grow(chain: Tree, tree: Tree) -> None:
    """Give every learner of `tree` the chain's weights for its section, and every solver too where it has one."""
    for section, index in tree.topology.nodes:
        source = chain.get_submodule(f"learners.{section}.0")
        tree.get_submodule(f"learners.{section}.{index}").load_state_dict(source.state_dict())
    for (section, _), target in zip(tree.topology.solvers, tree.solvers.values(), strict=True):
        if (key := node_key((section, 0))) in chain.solvers:
            target.load_state_dict(chain.solvers[key].state_dict())
