"""Replaying a whole rollout as one CUDA graph, where each of its tiny operations is a launch."""

import logging
from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

log = logging.getLogger(__name__)
Result = TypeVar("Result")


class Graphed(Generic[Result]):
    """A pure function of one tensor. On CUDA, its second call with a shape is captured.

    The first fills its caches. One that waits for the device, as a user's reward may, cannot be
    captured, and goes on as it is.
    """

    def __init__(self, function: Callable[[Tensor], Result]) -> None:
        self.function, self._seen = function, set[torch.Size]()
        self._replays: dict[torch.Size, Callable[[Tensor], Result]] = {}

    def __call__(self, given: Tensor) -> Result:
        if not given.is_cuda or given.shape not in self._seen:
            self._seen.add(given.shape)
            return self.function(given)
        if given.shape not in self._replays:
            self._replays[given.shape] = self._captured(given.clone())
        return self._replays[given.shape](given)

    def _captured(self, source: Tensor) -> Callable[[Tensor], Result]:
        graph, mode = torch.cuda.CUDAGraph(), torch.cuda.get_sync_debug_mode()
        try:
            with torch.cuda.device(source.device), torch.cuda.graph(graph):
                torch.cuda.set_sync_debug_mode("error")  # before a wait can spoil the capture
                result = self.function(source)
        except RuntimeError as error:
            log.info("A rollout cannot be a CUDA graph. %s", error)
            return self.function
        finally:
            torch.cuda.set_sync_debug_mode(mode)

        def replay(given: Tensor) -> Result:
            source.copy_(given)
            graph.replay()
            return tree_map(torch.clone, result)

        return replay
