"""Between padded batches of (batch, length, ...) and packed tokens of (total, ...).

Gradients flow through all of these.
"""

import importlib
from types import SimpleNamespace

import torch
from torch import Tensor


def __getattr__(name: str) -> object:
    """Upstream's module imports these two from einops, and programs such as verl take them here."""
    if name not in ("rearrange", "repeat"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module("einops"), name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{__name__}.{name} is that of einops, which this flash_attn does not bring along. "
            "Install it with `pip install einops`.",
            name="einops",
        ) from error


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    """The rows of `input` at `indices`."""
    return input.index_select(0, indices)


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    """`first_axis_dim` rows of zeros, with `values` in those at `indices`."""
    return values.new_zeros((first_axis_dim, *values.shape[1:])).index_put_((indices,), values)


def index_first_axis_residual(input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """The rows at `indices`, and all of them."""
    return index_first_axis(input, indices), input


# Upstream makes these three from autograd functions, and some programs call those.
IndexFirstAxis = SimpleNamespace(apply=index_first_axis)
IndexPutFirstAxis = SimpleNamespace(apply=index_put_first_axis)
IndexFirstAxisResidual = SimpleNamespace(apply=index_first_axis_residual)


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Pack the tokens at which either mask, of (batch, length), is not zero.

    Returns:
        The tokens, their indices in the flattened batch, cu_seqlens, the longest length, and each
        sequence's count of tokens in attention_mask alone.
    """
    used = kept = _read_mask("attention_mask", attention_mask, hidden_states)
    if unused_mask is not None:
        kept = used | _read_mask("unused_mask", unused_mask, hidden_states)
    return *_pack(hidden_states, kept, kept.sum(-1)), used.sum(-1, dtype=torch.int32)


def unpad_input_for_concatenated_sequences(
    hidden_states: Tensor, attention_mask_in_length: Tensor
) -> tuple[Tensor, Tensor, Tensor, int]:
    """The first four results of unpad_input, for rows that hold several sequences end to end.

    Each row of attention_mask_in_length lists its sequences' lengths, and is filled up with zeros.
    """
    listed = _read_mask("attention_mask_in_length", attention_mask_in_length, hidden_states)
    totals, room = attention_mask_in_length.sum(-1, keepdim=True), listed.shape[1]
    if (totals > room).any():
        raise ValueError(
            f"A row of attention_mask_in_length sums to {int(totals.max())}, but hidden_states has "
            f"only {room} tokens in a row."
        )
    kept = torch.arange(room, device=totals.device) < totals
    return _pack(hidden_states, kept, attention_mask_in_length[listed])


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """Undo unpad_input, with zeros for the padding."""
    rows = index_put_first_axis(hidden_states, indices, batch * seqlen)
    return rows.view(batch, seqlen, *rows.shape[1:])


def _read_mask(name: str, mask: Tensor, hidden_states: Tensor) -> Tensor:
    if mask.shape != hidden_states.shape[:2]:
        raise ValueError(
            f"{name} has shape {tuple(mask.shape)}, but it must be "
            f"{tuple(hidden_states.shape[:2])}: the batch and length of hidden_states."
        )
    return mask != 0


def _pack(padded: Tensor, kept: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
    indices = kept.flatten().nonzero().flatten()
    lengths = torch.cat([lengths.new_zeros(1), lengths])
    tokens = index_first_axis(padded.flatten(0, 1), indices)
    return tokens, indices, lengths.cumsum(0, dtype=torch.int32), int(lengths.max())
