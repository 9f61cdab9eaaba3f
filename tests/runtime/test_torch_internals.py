"""Each private API that ncenet uses, against public ones. A failure here means that torch or Accelerate changed it."""

import re

import pytest
import torch
from accelerate import Accelerator
from torch import nn
from torch.nn import functional as F

from ncenet.models.trunk import can_pack
from ncenet.runtime import torch_internals as internals
from tests.support import ROOT

CPU = torch.device("cpu")
HAS_ONEDNN = torch.backends.cpu.get_cpu_capability().startswith("AVX") and torch.backends.mkldnn.is_available()


def test_no_other_module_uses_a_private_api():
    private = re.compile(
        r"(torch|accelerate)[\w.]*(\._|\S* import _)[a-zA-Z]|torch\.ops\.|"
        r"\b_(version|reset_state|modules|buffers)\b|found_inf ="
    )
    users = [path.name for path in (ROOT / "ncenet").rglob("*.py") if private.search(path.read_text())]
    assert users == ["torch_internals.py"]


def test_every_function_has_a_test():
    functions = re.findall(r"^def (\w+)", (ROOT / "ncenet/runtime/torch_internals.py").read_text(), re.MULTILINE)
    assert [name for name in functions if f"test_{name}" not in globals()] == []


def test_unit_rows():
    weight, target = torch.randn(5, 3, dtype=torch.float64, requires_grad=True), torch.randn(5, 3)
    results = internals.unit_rows(weight), F.normalize(weight)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad((rows * target).sum(), weight) for rows in results))


@pytest.mark.skipif(not HAS_ONEDNN, reason="needs oneDNN")
def test_pack_linear_weight():
    weight = torch.randn(6, 4)
    assert internals.pack_linear_weight(weight).to_dense().equal(weight)


@pytest.mark.skipif(not HAS_ONEDNN, reason="needs oneDNN")
@pytest.mark.parametrize(("name", "activation"), [("none", nn.Identity()), ("gelu", nn.GELU())])
@torch.no_grad()
def test_packed_linear(name, activation):
    layer, inputs = nn.Linear(4, 6), torch.randn(2, 3, 4)
    packed = internals.pack_linear_weight(layer.weight.detach())
    torch.testing.assert_close(internals.packed_linear(inputs, packed, layer.bias, name), activation(layer(inputs)))


@pytest.mark.skipif(not HAS_ONEDNN, reason="needs oneDNN")
def test_onednn_has_bf16():
    assert internals.onednn_has_bf16() is can_pack(CPU, torch.bfloat16)
    assert internals.onednn_has_bf16() or not torch.cpu.get_capabilities().get("avx512_bf16")


def test_version_of():
    tensor = torch.zeros(2)
    before = internals.version_of(tensor)
    assert before == internals.version_of(tensor) < internals.version_of(tensor.add_(1))


def test_tensors_to():
    (first, other), named = internals.tensors_to(((torch.zeros(1), 7), {"rope": torch.zeros(1)}), torch.device("meta"))
    assert (first.is_meta, other, named["rope"].is_meta) == (True, 7, True)


def test_without_layers():
    layer = nn.BatchNorm1d(3)
    layer.inner = nn.Linear(1, 1)
    shell = internals.without_layers(layer)
    assert (shell.state_dict(), shell.num_features, len(layer.state_dict())) == ({}, 3, 7)


def test_is_batch_norm():
    layers = nn.BatchNorm1d(1), nn.BatchNorm2d(1), nn.SyncBatchNorm(1), nn.InstanceNorm2d(1), nn.LayerNorm(1)
    assert list(map(internals.is_batch_norm, layers)) == [True, True, True, False, False]


def test_is_compile_error():
    def broken_backend(*_):
        raise OSError("no compiler")

    with pytest.raises(RuntimeError) as failure:
        torch.compile(lambda values: values + 1, backend=broken_backend)(torch.zeros(1))
    assert internals.is_compile_error(failure.value)
    assert not internals.is_compile_error(RuntimeError())


def test_leaf_ids():
    used, also_used, detached = (torch.ones(1, requires_grad=True) for _ in range(3))
    assert internals.leaf_ids((used * also_used + detached.detach()).sum()) == {id(used), id(also_used)}


@pytest.mark.parametrize(("overflowed", "expected"), [(0.0, -2), (1.0, 0)])
def test_unscale_next_step(overflowed, expected):
    weight = torch.zeros(1, requires_grad=True)
    optimizer, weight.grad = torch.optim.SGD([weight], 1, fused=True), torch.full((1,), 8.0)
    internals.unscale_next_step(optimizer, torch.tensor(4.0), torch.tensor(overflowed))
    optimizer.step()
    assert weight.item() == expected


def test_reset_accelerate():
    for precision in ("bf16", "no"):
        internals.reset_accelerate()
        assert Accelerator(cpu=True, mixed_precision=precision).mixed_precision == precision
