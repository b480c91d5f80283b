"""Results whose backward pass raises when it runs, and not when it is compiled.

A compiler traces the backward pass before the forward one runs. So the error has to be an operator,
or a model that is never differentiated would fail too.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op


def without_backward(result: Tensor, sources: list[Tensor], reason: str) -> Tensor:
    # A source that came twice would have its gradients added, which Inductor cannot do in FP8.
    sources = [x for i, x in enumerate(sources) if not any(x is seen for seen in sources[:i])]
    tied: Tensor = torch.ops.rocm_fa.without_backward(result, sources, reason)
    return tied


@custom_op(
    "rocm_fa::without_backward",
    mutates_args=(),
    schema="(Tensor result, Tensor[] sources, str reason) -> Tensor",
)
def _without_backward(result: Tensor, sources: list[Tensor], reason: str) -> Tensor:
    return result.clone()


@_without_backward.register_fake
def _(result: Tensor, sources: list[Tensor], reason: str) -> Tensor:
    return torch.empty_like(result)


@custom_op("rocm_fa::refuse_backward", mutates_args=())
def _refuse_backward(gradient: Tensor, reason: str) -> Tensor:
    raise NotImplementedError(reason)


@_refuse_backward.register_fake
def _(gradient: Tensor, reason: str) -> Tensor:
    return gradient.new_empty(())


def _save_sources(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    _, sources, ctx.reason = inputs
    ctx.sources = [(source.shape, source.dtype) for source in sources]


def _refuse(ctx: Any, gradient: Tensor) -> Any:
    nothing = _refuse_backward(gradient, ctx.reason)
    return None, [nothing.to(dtype).expand(shape) for shape, dtype in ctx.sources], None


_without_backward.register_autograd(_refuse, setup_context=_save_sources)
