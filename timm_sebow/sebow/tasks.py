"""What a training step and a validation pass compute, for a tree and for a supernet."""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain

import torch
from torch import Tensor, nn

from ..core.solver import KEEP_KNOWN, lead
from ..training.checkpoints import Epoch
from ..training.losses import Total
from ..training.recipe import Recipe
from ..training.tasks import Outcome, Task, task_for
from .defaults import ROUTER_SCALE
from .losses import class_counts, routed_loss
from .network import Trace, mix
from .receivers import temperature
from .senders import is_built_in
from .supernet import Supernet
from .tree import Tree


@task_for.register(Tree)
class NetworkTask(Task):
    def forward(self, images: Tensor) -> Trace:
        trace = self.model.trace(images)
        return trace if self.own_loss else trace._replace(pooled=(), maps=())

    def loss(self, output: Trace, labels: Tensor, recipe: Recipe, taught: Tensor | None, total: Total) -> Tensor:
        if self.own_loss:
            return self.own_loss(output, labels)
        return routed_loss(output, labels, recipe, taught, total)

    def batch_counter(self, recipe: Recipe) -> Callable[[Trace, Tensor], Tensor] | None:
        has_branches = len(self.model.solvers) > 1
        return class_counts if recipe.information and has_branches and not self.own_loss else None

    def is_replayable(self) -> bool:
        """A user's code may change from step to step, which a graph would not follow."""
        return not self.model.blueprint.copy and is_built_in(self.model.sender_kind) and not self.own_loss

    def new_weights(self) -> Iterable[nn.Parameter]:
        return set(self.model.parameters()) - set(self.model.learners.parameters())

    def rate_scales(self) -> dict[nn.Parameter, float]:
        receivers = getattr(self.model, "receivers", nn.ModuleList())
        return dict.fromkeys(chain(self.model.senders.parameters(), receivers.parameters()), ROUTER_SCALE)

    def outcome(self, images: Tensor, labels: Tensor, keep_known: float = KEEP_KNOWN) -> Outcome:
        """One dense pass gives both kinds of inference, and these further columns.

        sureness [B]: The reach of the solver taken, times its probability for the true class.
        node_reach [B, nodes]
        leads, losses [B, solvers]: Each solver's lead of its best class over its next, and its cross-entropy.
        """
        trace = self.model.trace(images)
        _, solvers, classes = trace.solver_output.shape
        rows = torch.arange(len(labels), device=labels.device)
        single = trace.solver_output[rows, trace.taken]
        reach = trace.solver_reach[rows, trace.taken].nan_to_num(neginf=0)  # An exit with a margin has none.
        columns = {
            "sureness": (reach + single[rows, labels]).exp(),
            "node_reach": trace.node_reach.exp(),
            "leads": lead(trace.solver_output, classes),
            "losses": -trace.solver_output[rows, :, labels],
        }
        is_tree = isinstance(self.model, Tree)  # A supernet remembers no images, so it calls none unknown.
        unknown = self.model.unknown_in(images, trace.pooled, trace.taken, keep_known) if is_tree else None
        return Outcome(mix(trace.solver_reach, trace.solver_output), single, trace.taken, solvers, unknown, columns)


@task_for.register(Supernet)
class SupernetTask(NetworkTask):
    def begin_step(self, step: int, steps: int) -> None:
        self.model.set_temperature(temperature(step, steps))

    def add_to(self, record: Epoch, columns: Mapping[str, Tensor]) -> None:
        record["node_reach"] = columns["node_reach"].double().mean(0).tolist()
        record["wiring"] = self.model.wiring()
