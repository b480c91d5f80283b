"""Why a sound attention call had better stay with PyTorch."""

import functools
import os
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from rocm_fa import _native, _pytorch_build, _stand_in
from rocm_fa._checks import why_no_backward
from rocm_fa._dispatch import NO_TRANSFORMS
from rocm_fa._passes import Tensors
from rocm_fa._sdpa_checks import NAMES

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The last two stand for plain tensors while a model is compiled.
_PLAIN = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)


def constant(function: _Function) -> _Function:
    """torch.compiler.assume_constant_result, without the seconds that importing Dynamo takes."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def objection(tensors: Tensors) -> str | None:
    for field, tensor in tensors.items():
        if type(tensor) not in _PLAIN:
            return f"{NAMES[field]} is a {type(tensor).__name__}, which may have its own attention."
    if not torch.compiler.is_compiling() and torch._C._is_tracing():
        return "The call is being traced, for TorchScript or ONNX."
    if forward_ad._current_level >= 0:
        return "rocm-fa has no forward-mode derivative."
    if torch._C._are_functorch_transforms_active():
        return NO_TRANSFORMS
    reason = why_no_backward(tensors)
    if reason and not (torch.is_grad_enabled() and any(t.requires_grad for t in tensors.values())):
        reason = None
    return reason or _why_not_on(tensors["q"].device)


@constant
def _why_not_on(device: torch.device) -> str | None:
    return _examine(device)


@functools.cache
def _examine(device: torch.device) -> str | None:
    elsewhere = f"The tensors are on {device.type}, and not on an AMD GPU."
    if device.type != "cuda":
        # Only a runtime that is named can be a stand-in. CPU work is no reason to start a real one.
        if device.type == "cpu" and os.environ.get("ROCM_FA_HIP_LIBRARY", "").strip():
            try:
                return _why_not_on_gpu(0) if _stand_in.is_bound() else elsewhere
            except RuntimeError:
                pass
        return elsewhere
    return _why_not_on_gpu(device.index, _pytorch_build.complaint(torch))


def _why_not_on_gpu(ordinal: int, reason: str | None = None) -> str | None:
    """The user asked for rocm-fa and gets none of it on this GPU, so that is never kept quiet."""
    try:
        if reason is None:
            _native.check_device(ordinal)
            return None
    except RuntimeError as error:
        reason = str(error)
    warnings.warn(
        f"rocm-fa leaves all attention on GPU {ordinal} to PyTorch. {reason}",
        RuntimeWarning,
        stacklevel=2,
    )
    return reason
