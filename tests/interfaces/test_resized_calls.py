"""A call with sizes not seen before is fitted to an earlier one, which must never show."""

import random
from unittest import mock

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import rocm_fa
from rocm_fa._launch import passes, structs
from rocm_fa._native import abi, library
from rocm_fa._problem.operands import OPERANDS
from rocm_fa._torch import replay
from tests.support.reference import assert_gradients_match, assert_matches
from tests.support.tensors import inputs, learning, randn

I32 = torch.int32


class Sizes:
    """Makes a call's tensors. A wild one now and then gets a size or a stride wrong."""

    def __init__(self, rng, is_wild):
        self.rng, self.is_wild = rng, is_wild
        self.b, self.m, self.n = rng.randint(1, 3), rng.choice([1, 2, 70]), rng.choice([1, 9, 600])
        self.g = rng.randint(1, 2)
        self.h = self.g * rng.randint(1, 2)

    def __call__(self, *shape, dtype=torch.float16):
        rng, shape = self.rng, list(shape)
        if self.is_wild and rng.random() < 0.2:
            at = rng.randrange(len(shape))
            shape[at] = rng.choice([0, 1, shape[at] + 1, 2 * shape[at]])
        stored = [*shape[:-1], shape[-1] + (rng.choice([0, 0, 0, 1, 8]) if self.is_wild else 0)]
        outer = rng.sample(range(len(shape) - 1), len(shape) - 1)
        tensor = torch.empty_permuted(stored, [*outer, len(outer)], dtype=dtype)[..., : shape[-1]]
        if self.is_wild and rng.random() < 0.05:
            return tensor[:1].expand(shape)
        return tensor

    def rows(self):
        return self(self.b, self.m, self.h, 64), *(self(self.b, self.n, self.g, 64) for _ in "kv")


def trained(function, *tensors):
    out = function(*(tensor.requires_grad_() for tensor in tensors))
    return out, *torch.autograd.grad(out, tensors, torch.empty_like(out))


def masked(s):
    mask = s(s.b, 1, s.m, s.n, dtype=torch.bool)
    return rocm_fa.attention(*s.rows(), mask=mask, s_aux=s(s.h, dtype=torch.float), return_lse=True)


def packed(s):
    rows = (s(s.m, s.h, 64), s(s.n, s.g, 64), s(s.n, s.g, 32))
    cu = {name: s(s.b + 1, dtype=I32) for name in ("cu_seqlens_q", "cu_seqlens_k")}
    return trained(lambda *rows: rocm_fa.attention(*rows, **cu), *rows)


def paged(s):
    caches = (s(s.n, 16, s.g, 64) for _ in "kv")
    new = (s(s.b, s.m, s.g, 64) for _ in "kv")
    indices = {"cache_seqlens": s(s.b, dtype=I32), "block_table": s(s.b, s.n, dtype=I32)}
    return [rocm_fa.flash_attn_with_kvcache(s(s.b, s.m, s.h, 64), *caches, *new, **indices)]


def sdpa(s, function=rocm_fa.scaled_dot_product_attention, **options):
    rows = (tensor.transpose(1, 2) for tensor in s.rows())
    return [function(*rows, s(s.m, s.n, dtype=torch.bool), **options)]


def switched(s):
    # A wrong call is left to PyTorch, whose flash kernel for CPUs crashes on some in release 2.8.
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]), rocm_fa.sdpa_routing():
        return sdpa(s, functional.scaled_dot_product_attention, enable_gqa=True)


CALLS = {
    "masked": masked,
    "packed": packed,
    "paged": paged,
    "out": lambda s: [rocm_fa.attention(*s.rows(), out=s(s.b, s.m, s.h, 64))],
    "bias": lambda s: trained(
        lambda q, k, v, bias: rocm_fa.attention(q, k, v, bias=bias), *s.rows(), s(s.h, s.m, s.n)
    ),
    "stack": lambda s: trained(
        rocm_fa.flash_attn_kvpacked_func, s(s.b, s.m, s.h, 64), s(s.b, s.n, 2, s.g, 64)
    ),
    "sdpa": sdpa,
    "switch": switched,
}


def outcome(call, seed, is_wild):
    """All that the library is told but addresses, with the results' layouts or the error."""
    told = []

    def launch(problem, gradients, execution, real=library.launch):
        real(problem, gradients, execution)
        for name in OPERANDS:
            _, code, *layout = abi.TENSOR.unpack_from(problem, structs.OFFSETS[name])
            axes = zip(layout[:4], layout[4:], strict=True)
            told.append((name, code, [(size, step * (size > 1)) for size, step in axes]))
        told.append(abi.EXECUTION.unpack(execution)[-1])

    with mock.patch.object(library, "launch", launch):
        try:
            results = call(Sizes(random.Random(seed), is_wild))
        except (ValueError, TypeError, RuntimeError) as error:
            return told, repr(error)
    return told, [(result.shape, result.stride(), result.dtype) for result in results]


@pytest.mark.parametrize("name", CALLS)
def test_it_is_described_or_refused_as_if_it_were_the_first(emulator, name):
    described = mock.patch.object(passes, "launch", wraps=passes.launch)
    resized = 0
    with emulator.without_execution(), described as spy:
        for seed in range(90):
            before = spy.call_count
            found = outcome(CALLS[name], seed, seed % 2)
            resized += bool(found[0]) and spy.call_count == before
            with mock.patch.multiple(replay, _recordings={}, _models={}, _shortcuts={}):
                assert found == outcome(CALLS[name], seed, seed % 2), seed
    assert resized >= 10


def test_new_lengths_are_right_in_both_passes_and_are_not_described_again(monkeypatch):
    monkeypatch.setattr(replay, "_recordings", {})  # a full table would be emptied on the way
    for step, (queries, keys) in enumerate([(1, 1), (1, 30), (20, 7)]):
        q, k, v = learning(*inputs(1 + step, queries, keys))
        dout = randn(*q.shape, seed=5)
        with mock.patch.object(passes, "launch", wraps=passes.launch) as spy:
            out = rocm_fa.attention(q, k, v, causal=True)
            out.backward(dout)
            rows = (tensor.detach().transpose(1, 2) for tensor in (q, k, v))
            as_sdpa = rocm_fa.scaled_dot_product_attention(*rows, enable_gqa=True)
        assert not step or not spy.called
        assert_matches(out, q, k, v, causal=True)
        assert_matches(as_sdpa.transpose(1, 2), q, k, v)
        assert_gradients_match({"q": q.grad, "k": k.grad, "v": v.grad}, dout, q, k, v, causal=True)
