"""Replays a function as a CUDA graph, since at these widths launching kernels is most of the cost."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from agents.ragged import leaves, tree_map

Result = TypeVar("Result")

_KEPT = 64  # shapes per function; they share their working memory
_CAPTURING = threading.Lock()


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


class Graphed(Generic[Result]):
    """A function from trees of tensors to such a tree, with one graph per set of input shapes.

    The first call with new shapes runs as usual, which also compiles kernels and spares capturing
    shapes that never return. Each call has its effects once. One thread calls an instance.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self._graphs: OrderedDict[tuple[torch.Size, ...], _Graph | None] = OrderedDict()
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._memory = torch.cuda.MemPool()

    def __call__(self, *arguments: Any) -> Result:
        """The function's result, in tensors that are the caller's to keep."""
        tensors = leaves(arguments)
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self._graphs:
            self._graphs[shapes] = None
            if len(self._graphs) > _KEPT:
                self._graphs.popitem(last=False)
            return self._function(*arguments)
        self._graphs.move_to_end(shapes)
        captured = self._graphs[shapes] = self._graphs[shapes] or self._capture(arguments)
        for static, tensor in zip(captured.inputs, tensors, strict=True):
            static.copy_(tensor)
        captured.graph.replay()
        result: Result = tree_map(Tensor.clone, captured.outputs)
        return result

    def _capture(self, arguments: Any) -> _Graph:
        static, graph = tree_map(torch.empty_like, arguments), torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        # `torch.cuda.graph` would also stop the whole device and empty the allocator's cache.
        with _CAPTURING, torch.cuda.stream(self._stream):
            graph.capture_begin(self._memory.id, capture_error_mode="thread_local")
            try:
                outputs = self._function(*static)
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
        return _Graph(graph, leaves(static), outputs)
