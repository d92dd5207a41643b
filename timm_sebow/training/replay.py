"""A training step that a GPU replays as one CUDA graph.

A tree's step is hundreds of small kernels, and launching them takes the host longer than running them takes the GPU.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ..errors import summary
from ..progress import warn

# cuDNN chooses its kernels, and the optimiser makes its state, in ordinary steps before the capture.
WARM_STEPS = 3


class Replayed:
    """`step(images, labels) -> loss`, captured anew for each shape of batch. It must never wait for the GPU."""

    def __init__(self, step: Callable[[Tensor, Tensor], Tensor], optimizer: torch.optim.Optimizer) -> None:
        self.step = step
        self.optimizer = optimizer
        self.rates = [torch.zeros((), device=group["params"][0].device) for group in optimizer.param_groups]
        self.stream = torch.cuda.Stream()
        self.shape: torch.Size | None = None
        self.has_failed = False

    def __call__(self, images: Tensor, labels: Tensor) -> Tensor:
        if images.shape != self.shape:
            self.shape = images.shape
            self.images = torch.empty_like(images)
            self.labels = torch.empty_like(labels)
            self.graph: torch.cuda.CUDAGraph | None = None
            self.warmed = 0
            self._move_state(images.device)
        self.images.copy_(images)
        self.labels.copy_(labels)
        for rate, group in zip(self.rates, self.optimizer.param_groups, strict=True):
            rate.fill_(group["lr"])

        if self.warmed == WARM_STEPS and self.graph is None and not self.has_failed:
            self._capture()
        if self.graph is not None:
            self.graph.replay()
            return self.loss.clone()
        self.warmed += 1
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), self._rates_on_device():
            loss = self.step(self.images, self.labels)
        torch.cuda.current_stream().wait_stream(self.stream)
        return loss.clone()

    def _capture(self) -> None:
        """A capture runs nothing, so one that fails has changed no weight."""
        graph = torch.cuda.CUDAGraph()
        usual_stream = torch.cuda.current_stream()
        try:
            with torch.cuda.graph(graph, stream=self.stream), self._rates_on_device():
                self.loss = self.step(self.images, self.labels)
            self.graph = graph
        except RuntimeError as error:
            torch.cuda.set_stream(usual_stream)
            self.optimizer.zero_grad()
            self.has_failed = True
            warn(f"The step cannot be captured as a CUDA graph ({summary(error)}), so it runs eagerly, and slower.")

    def _move_state(self, device: torch.device) -> None:
        """A checkpoint's step counts are loaded to the host, where a graph would not advance them."""
        for state in self.optimizer.state.values():
            state.update({name: value.to(device) for name, value in state.items() if isinstance(value, Tensor)})

    @contextmanager
    def _rates_on_device(self) -> Iterator[None]:
        """A graph would freeze a rate that is a number. Outside it they stay numbers, for checkpoints."""
        groups = self.optimizer.param_groups
        before = [dict(group) for group in groups]
        for group, rate in zip(groups, self.rates, strict=True):
            group["lr"] = rate
            if isinstance(self.optimizer, torch.optim.SGD):
                group.update(fused=True, foreach=False)
            else:
                group.update(capturable=True)
        try:
            yield
        finally:
            for group, settings in zip(groups, before, strict=True):
                group.update(settings)
