"""Small problems, as the arguments of flash-attn's private functions."""

import torch

SCALE = 0.2
CU_Q, CU_K = (0, 3, 3, 10), (0, 5, 9, 18)


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).half()


def dense(device="cpu"):
    """dout, q, k and v, with grouped heads, and a head dim that must be padded."""
    shapes = [(2, 5, 4, 20)] * 2 + [(2, 9, 2, 20)] * 2
    return [normal(*shape, seed=seed).to(device) for seed, shape in enumerate(shapes)]


def packed(device="cpu"):
    """The same rows as three sequences, one with no queries. Then cu_seqlens_q and cu_seqlens_k."""
    offsets = (torch.tensor(ends, dtype=torch.int32, device=device) for ends in (CU_Q, CU_K))
    return [*(tensor.flatten(0, 1) for tensor in dense(device)), *offsets]


def numbers(dropout_p=0.0):
    """From dropout_p to softcap, each unlike its default and its neighbours."""
    return dropout_p, SCALE, False, 3, 1, 2.0


def options(**more):
    """What `numbers` means to the reference."""
    return {"softmax_scale": SCALE, "window_size": (3, 1), "softcap": 2.0, **more}


def slopes(device="cpu"):
    return torch.tensor([0.5, 0.25, 0.125, 0.0], device=device)


def unwritten(*tensors):
    return [torch.full_like(tensor, torch.nan) for tensor in tensors]
