"""Counts attention calls among launches, and compares whole models."""

import torch


def forward_calls(symbols):
    """Each call launches one of these kernels, and perhaps another that merges split keys."""
    return sum(symbol.startswith(("fwd_", "decode_")) for symbol in symbols)


def gradients(model):
    """Those of all the parameters, as one vector."""
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])
