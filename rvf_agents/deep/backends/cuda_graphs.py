"""The autograd back end, with each function captured in a CUDA graph."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN

from rvf_agents.deep.backends.autograd import AutogradBackend
from rvf_agents.deep.backends.base import Backend
from rvf_agents.deep.backends.trees import list_arrays, map_arrays
from rvf_agents.deep.networks.ensemble import EnsembleNetwork
from rvf_agents.deep.networks.images import NatureConvolutions

#: A function is captured after this many ordinary calls with the same constants and shapes.
N_WARMUP_CALLS = 3
#: Each graph holds its own device memory, so further combinations of shapes run uncaptured.
MAX_GRAPHS = 8
_STATIC_EXTRACTORS = (FlattenExtractor, CombinedExtractor, NatureCNN, NatureConvolutions)
#: The alignment of each input in bytes, which is that of a separate CUDA allocation.
_ALIGNMENT = 256


class StaticInputs:
    """Device tensors at fixed addresses, which one asynchronous copy fills from pinned memory.

    :ivar tensors: one tensor with the shape and dtype of each of `arrays`.
    """

    def __init__(self, arrays: list[np.ndarray], device: th.device) -> None:
        sizes = (-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in arrays)
        *offsets, byte_count = accumulate(sizes, initial=0)
        self._host_buffer = th.empty(byte_count, dtype=th.uint8, pin_memory=True)
        self._device_buffer = th.empty(byte_count, dtype=th.uint8, device=device)
        self._copy_finished = th.cuda.Event()

        def create_views(buffer: th.Tensor) -> Iterator[th.Tensor]:
            for array, offset in zip(arrays, offsets, strict=True):
                dtype = th.from_numpy(np.empty(0, array.dtype)).dtype
                yield buffer[offset : offset + array.nbytes].view(dtype).view(array.shape)

        self._host_arrays = [view.numpy() for view in create_views(self._host_buffer)]
        self.tensors = list(create_views(self._device_buffer))

    def upload_arrays(self, arrays: list[np.ndarray]) -> None:
        """Enqueue a copy of `arrays` to `tensors` on the current stream."""
        self._copy_finished.synchronize()  # the previous copy may still read the host buffer
        for destination, array in zip(self._host_arrays, arrays, strict=True):
            destination[...] = array
        self._device_buffer.copy_(self._host_buffer, non_blocking=True)
        self._copy_finished.record(th.cuda.current_stream(self._device_buffer.device))


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the cyclic collector: destroying an unreachable graph invalidates a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class CapturedCall(NamedTuple):
    graph: th.cuda.CUDAGraph
    inputs: StaticInputs
    result: Any


class CudaGraphBackend(AutogradBackend):
    """Replays a captured function instead of launching its kernels from Python."""

    def __init__(
        self, network: EnsembleNetwork, target: EnsembleNetwork, optimizer: th.optim.Optimizer
    ) -> None:
        super().__init__(network, target, optimizer)
        self._calls: dict[Any, CapturedCall] = {}
        self._call_counts: Counter[Any] = Counter()
        self._stream = th.cuda.Stream(self.device)
        #: A captured step reads its learning rate from the device.
        self.learning_rate = th.zeros((), dtype=th.float32, device=self.device)
        self._uploaded_learning_rate = 0.0

    def _upload_learning_rate(self) -> None:
        learning_rate = float(self.optimizer.param_groups[0]["lr"])
        if learning_rate != self._uploaded_learning_rate:
            self.learning_rate.fill_(learning_rate)
            self._uploaded_learning_rate = learning_rate

    @staticmethod
    def supports(network: EnsembleNetwork, optimizer: th.optim.Optimizer) -> bool:
        """Return whether the network is on a GPU, and known to run the same kernels every call."""
        return (
            network.layer_norm.is_cuda
            and type(network).__module__.startswith("rvf_agents.")
            and type(network.features_extractor) in _STATIC_EXTRACTORS
            and type(optimizer) is th.optim.Adam
            and len(optimizer.param_groups) == 1
            and bool(optimizer.param_groups[0]["fused"])
        )

    def run(self, function: Callable[..., Any], arrays: tuple[Any, ...], *constants: Any) -> Any:
        backends = [constant for constant in constants if isinstance(constant, Backend)]
        shapes = repr(map_arrays(lambda array: (array.shape, array.dtype.char), arrays))
        key = function, constants, shapes
        if key not in self._calls:
            can_capture = all(isinstance(backend, CudaGraphBackend) for backend in backends)
            if len(self._calls) == MAX_GRAPHS or not can_capture:
                return super().run(function, arrays, *constants)
            self._call_counts[key] += 1
            if self._call_counts[key] <= N_WARMUP_CALLS:
                return self._run_warmup(function, arrays, constants)
            self._calls[key] = self._capture_call(function, arrays, constants, backends)
        call = self._calls[key]
        call.inputs.upload_arrays(list_arrays(arrays))
        for backend in backends:
            assert isinstance(backend, CudaGraphBackend)
            backend._upload_learning_rate()
        call.graph.replay()
        return call.result

    def _run_warmup(
        self, function: Callable[..., Any], arrays: tuple[Any, ...], constants: tuple[Any, ...]
    ) -> Any:
        """Call `function` on the side stream, as torch requires before a capture."""
        main_stream = th.cuda.current_stream(self.device)
        self._stream.wait_stream(main_stream)
        with th.cuda.stream(self._stream):
            result = super().run(function, arrays, *constants)
        main_stream.wait_stream(self._stream)
        return result

    def _capture_call(
        self,
        function: Callable[..., Any],
        arrays: tuple[Any, ...],
        constants: tuple[Any, ...],
        backends: list[Any],
    ) -> CapturedCall:
        inputs = StaticInputs(list_arrays(arrays), self.device)
        remaining_tensors = iter(inputs.tensors)
        tensors = map_arrays(lambda _: next(remaining_tensors), arrays)
        groups = [backend.optimizer.param_groups[0] for backend in backends]
        original_groups = [dict(group) for group in groups]
        graph = th.cuda.CUDAGraph()
        try:
            for group, backend in zip(groups, backends, strict=True):
                group.update(lr=backend.learning_rate, capturable=True)
            with (
                _pause_garbage_collection(),
                th.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                result = function(*constants, *tensors)
        finally:
            for group, original in zip(groups, original_groups, strict=True):
                group.update(original)
        return CapturedCall(graph, inputs, result)
