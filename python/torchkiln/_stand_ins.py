"""Lets a large model be captured without its weights: each large matrix is a view of one pool of noise."""

import ctypes
import mmap
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

_SMALLEST = 1 << 18
_PERIOD = 65_537  # A prime, so that no two rows of a matrix are alike.
_STEP = 16  # Between the starts of two views, or their weights would count as tied.
_MADV_PAGEOUT = 21

_pools: "weakref.WeakValueDictionary[int, Pool]" = weakref.WeakValueDictionary()


def is_worth_standing_in(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() and tensor.dim() >= 2 and tensor.numel() >= _SMALLEST)


def pool_of(tensor: Tensor) -> "Pool | None":
    """That of a stand-in."""
    return _pools.get(tensor.untyped_storage().data_ptr()) if _pools and tensor.layout == torch.strided else None


class Pool:
    """Its content follows from a seed, so a snapshot needs no copy of it."""

    def __init__(self, outline: nn.Module) -> None:
        sizes = [each.numel() for each in outline.state_dict().values() if is_worth_standing_in(each)]
        self._memory = torch.empty((max(sizes, default=0) + _STEP * len(sizes)) // _PERIOD + 1, _PERIOD)
        self._real: dict[int, Tensor] = {}
        self._seed = -1
        self.fill(0)
        _pools[self._memory.untyped_storage().data_ptr()] = self

    def fill(self, seed: int) -> None:
        if seed != self._seed:
            self._memory.copy_(torch.randn(_PERIOD, generator=torch.Generator().manual_seed(seed)) * 0.02)
        self._seed = seed

    def stand_in_for(self, real: Tensor) -> Tensor | None:
        start = _STEP * len(self._real)
        if start + real.numel() > self._memory.numel():
            return None
        self._real[start] = real
        return torch.empty(0).set_(self._memory.untyped_storage(), start, real.shape)

    def names_in(self, model: nn.Module) -> list[str] | None:
        """Nothing if the loader has computed from a stand-in, as when it stacks experts."""
        held = {name: each for name, each in model.state_dict().items() if pool_of(each) is self}
        whole = [each.storage_offset() for each in held.values() if self._is_whole(each)]
        return list(held) if len(whole) == len(held) and set(whole) == set(self._real) else None

    def real_weight_of(self, tensor: Tensor) -> Tensor:
        if pool_of(tensor) is not self:
            return tensor
        if not self._is_whole(tensor):
            raise ValueError("the model keeps a view of a weight, so it must be captured with `--arg dtype=float32`")
        real = self._real[tensor.storage_offset()]
        values = real.to(torch.float32, copy=True)
        _give_back_pages(real)
        return values

    def _is_whole(self, tensor: Tensor) -> bool:
        real = self._real.get(int(tensor.storage_offset()))
        return real is not None and real.shape == tensor.shape and tensor.is_contiguous()


class StandingIn(TorchFunctionMode):
    """Gives a loader a stand-in wherever it converts a large stored tensor to float32."""

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self._pool = pool

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        converts = func is Tensor.to and kwargs.get("dtype") is torch.float32 and args[0].is_cpu
        if converts and is_worth_standing_in(args[0]) and not pool_of(args[0]):
            stand_in = self._pool.stand_in_for(args[0])
            if stand_in is not None:
                return stand_in
        return func(*args, **kwargs)


class RealWeights(TorchFunctionMode):
    """Runs a model with its real weights, each in float32 for one operator."""

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self._pool = pool

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if getattr(getattr(func, "__self__", None), "__name__", "") not in ("shape", "dtype", "device"):
            args, kwargs = tree_map_only(Tensor, self._pool.real_weight_of, (args, kwargs))
        return func(*args, **kwargs or {})


def _give_back_pages(mapped: Tensor) -> None:
    """This advice loses nothing, whatever memory the tensor has."""
    start = mapped.data_ptr() - mapped.data_ptr() % mmap.PAGESIZE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(mapped.nbytes), _MADV_PAGEOUT)
