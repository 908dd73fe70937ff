"""Compute a loss and its gradients. A GPU records them once as a CUDA graph, and replays that.

A step is some 150 small kernels. Launched one by one from Python, they would leave the GPU idle.
"""

import torch
from torch import Tensor, nn

_WARM_UPS = 3


class Backward:
    """Run a module's backward pass. A call overwrites its gradients, and returns the loss."""

    def __init__(self, module: nn.Module, replays: bool) -> None:
        """Wrap a module.

        With `replays` it runs as a CUDA graph, so its inputs must keep their shapes.
        """
        self.module, self.replays = module, replays
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        if not (self.replays and inputs[0].is_cuda):
            return self._run(*inputs)
        self.graph = self.graph or self._record(*inputs)
        for slot, given in zip(self.slots, inputs, strict=True):
            slot.copy_(given)
        self.graph.replay()
        return self.loss.clone()

    def _run(self, *inputs: Tensor) -> Tensor:
        self.module.zero_grad()
        loss: Tensor = self.module(*inputs)
        loss.backward()
        return loss.detach()

    def _record(self, *inputs: Tensor) -> torch.cuda.CUDAGraph:
        self.slots = [each.clone() for each in inputs]
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # libraries set themselves up on first use
            for _ in range(_WARM_UPS):
                self._run(*self.slots)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self.loss = self._run(*self.slots)
        return graph
