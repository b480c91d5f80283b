"""On which device and stream a call's tensors are."""

import functools
import warnings
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from rocm_fa import _native, _pytorch_build, _stand_in


def _public_current_stream(device: int) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


# PyTorch's own compiler launches through this getter, which builds no Stream object.
current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", _public_current_stream
)


def of_tensors(inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> tuple[int, int]:
    """The device and the stream. All the tensors are where q is."""
    q = inputs["q"]
    if not q.is_cuda:
        return _of_other_tensors(q.device, inputs, outputs)
    device = q.get_device()
    _prepare_gpu(device)
    return device, current_stream(device)


def _of_other_tensors(
    place: torch.device, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
) -> tuple[int, int]:
    """Refuse tensors that are not on a GPU, unless a stand-in runtime takes them for its own."""
    refusal = f"The tensors are on {place}, but rocm-fa runs only on AMD GPUs."
    if place.type == "cpu":
        try:
            is_stand_in = _stand_in.is_bound()
            if not is_stand_in:
                _native.device(0)  # moving the tensors is no remedy without a GPU
        except RuntimeError as error:
            raise RuntimeError(f"{refusal} {error}") from None
        if is_stand_in:
            device, stream = _stand_in.adopt(inputs, outputs)
            _pass_on_warnings(device)
            return device, stream
    remedy = _pytorch_build.complaint(torch) or 'Move them with .to("cuda").'
    raise ValueError(f"{refusal} {remedy}")


@functools.cache
def _prepare_gpu(device: int) -> None:
    if complaint := _pytorch_build.complaint(torch):
        raise RuntimeError(f"rocm-fa runs only on AMD GPUs, but {complaint}")
    _pass_on_warnings(device)


@functools.cache
def _pass_on_warnings(device: int) -> None:
    for warning in (_native.runtime().warning, _native.device(device).warning):
        if warning:
            warnings.warn(_native.text(warning), RuntimeWarning, stacklevel=2)
