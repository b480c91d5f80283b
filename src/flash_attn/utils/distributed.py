"""Collectives along the first axis, for tensor and sequence parallelism.

PyTorch for ROCm on Windows has almost nothing in torch.distributed, so nothing of it is touched
until a collective is called.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, distributed

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

# A result, and with async_op the work to wait for.
Pending = tuple[Tensor, Any]


def all_gather_raw(input_: Tensor, process_group: ProcessGroup, async_op: bool = False) -> Pending:
    """Every rank's rows, end to end."""
    whole = input_.new_empty((len(input_) * _size(process_group), *input_.shape[1:]))
    gather = distributed.all_gather_into_tensor
    return whole, gather(whole, input_.contiguous(), group=process_group, async_op=async_op)


def reduce_scatter_raw(
    input_: Tensor, process_group: ProcessGroup, async_op: bool = False
) -> Pending:
    """This rank's share of the rows of the sum over ranks."""
    ranks = _size(process_group)
    if len(input_) % ranks:
        raise ValueError(f"input_ has {len(input_)} rows, which {ranks} ranks cannot share evenly.")
    share = input_.new_empty((len(input_) // ranks, *input_.shape[1:]))
    scatter = distributed.reduce_scatter_tensor
    return share, scatter(share, input_.contiguous(), group=process_group, async_op=async_op)


def all_reduce_raw(input_: Tensor, process_group: ProcessGroup, async_op: bool = False) -> Pending:
    """The sum over ranks, in place if input_ is contiguous."""
    _size(process_group)
    total = input_.contiguous()
    return total, distributed.all_reduce(total, group=process_group, async_op=async_op)


def all_gather(input_: Tensor, process_group: ProcessGroup) -> Tensor:
    """all_gather_raw, with gradients."""
    return _collective(input_, process_group, all_gather_raw, reduce_scatter_raw)


def reduce_scatter(input_: Tensor, process_group: ProcessGroup) -> Tensor:
    """reduce_scatter_raw, with gradients."""
    return _collective(input_, process_group, reduce_scatter_raw, all_gather_raw)


def all_reduce(input_: Tensor, process_group: ProcessGroup) -> Tensor:
    """all_reduce_raw. Every rank goes on to the same loss, so the gradient passes unchanged."""
    return _collective(input_, process_group, all_reduce_raw, lambda gradient, _: (gradient, None))


@torch.no_grad()
def sync_shared_params(model: torch.nn.Module, process_group: ProcessGroup) -> None:
    """Give every rank the first one's values of the parameters marked `_shared_params`."""
    for parameter in _marked(model, "_shared_params"):
        _size(process_group)
        first = distributed.get_global_rank(process_group, 0)
        distributed.broadcast(parameter, first, group=process_group)


@torch.no_grad()
def allreduce_sequence_parallel_grad(model: torch.nn.Module, process_group: ProcessGroup) -> None:
    """Sum over ranks the gradients of the parameters marked `_sequence_parallel`."""
    gradients = [item.grad for item in _marked(model, "_sequence_parallel")]
    present = [gradient for gradient in gradients if gradient is not None]
    if present:
        total, _ = all_reduce_raw(torch.cat([item.flatten() for item in present]), process_group)
        parts = total.split_with_sizes([gradient.numel() for gradient in present])
        for gradient, part in zip(present, parts, strict=True):
            gradient.copy_(part.view_as(gradient))


def get_dim_for_local_rank(dim: int, world_size: int, local_rank: int, multiple_of: int = 1) -> int:
    """A rank's share of dim, when blocks of multiple_of are dealt out from rank 0 on."""
    return len(range(local_rank, dim // multiple_of, world_size)) * multiple_of


def _size(group: ProcessGroup) -> int:
    if not distributed.is_available():
        raise RuntimeError(
            "This build of PyTorch has no torch.distributed, so it cannot run a collective. Run "
            "the model in one process, without a process group."
        )
    return distributed.get_world_size(group)


def _marked(model: torch.nn.Module, mark: str) -> list[Tensor]:
    """In the order of their names, which is the same on every rank."""
    named = dict(model.named_parameters())
    return [named[name] for name in sorted(named) if getattr(named[name], mark, False)]


class _Collective(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: ProcessGroup, there: Any, back: Any) -> Any:
        ctx.group, ctx.back = group, back
        return there(tensor, group)[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return ctx.back(gradient, ctx.group)[0], None, None, None


_collective: Callable[..., Tensor] = _Collective.apply
