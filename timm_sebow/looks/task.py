"""What a validation pass computes for a look tree."""

from torch import Tensor

from ..core.solver import KEEP_KNOWN
from ..training.tasks import Outcome, Task, task_for
from .model import LookTree


@task_for.register(LookTree)
class LookTask(Task):
    def outcome(self, images: Tensor, labels: Tensor, keep_known: float = KEEP_KNOWN) -> Outcome:
        output, taken, unknown = self.model.answer(images, keep_known)
        return Outcome(output.float(), output.float(), taken, len(self.model.looks), unknown)
