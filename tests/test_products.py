"""The CPU back end's own products, and its calls over rows, against torch."""

import ctypes
import random

import pytest
import torch
from llvmlite import binding, ir
from torch.testing import assert_close

from trl_crl import compiler
from trl_crl.compiler import Compiled, layers, products
from trl_crl.hardware import cpu_capabilities


def matrix(rows, columns, transposed):
    """Within a larger one of NaNs, so that reading past it shows."""
    shape = (columns, rows) if transposed else (rows, columns)
    inner = torch.full((shape[0] + 2, shape[1] + 3), torch.nan)[1:-1, 1:-2].normal_()
    return inner.T if transposed else inner


needs_bf16 = pytest.mark.skipif(not cpu_capabilities().get("avx512_bf16"), reason="needs bf16 units")


@pytest.mark.parametrize(("lanes", "registers"), [(4, 16), (4, 32), (8, 16), (16, 32)])
@pytest.mark.parametrize("seed", range(6))
def test_a_product_of_any_shape_equals_torchs(seed, lanes, registers):
    rows, depth = [(1, 300), (3, 128), (13, 5), (47, 129), (600, 9), (20, 400)][seed]
    check_product(random.Random(seed * lanes + registers), rows, depth, lanes, registers, rounded=False)


@needs_bf16
@pytest.mark.parametrize("seed", range(16))
def test_a_rounded_product_equals_that_of_rounded_matrices(seed):
    rows, depth = [(2, 600), (33, 2), (47, 258), (600, 38)][seed % 4]
    check_product(random.Random(seed), rows, depth, 16, 32, rounded=True)


def check_product(draw, rows, depth, lanes, registers, rounded):
    columns = draw.choice([1, 3, 17, 70])
    left, right = matrix(rows, depth, draw.random() < 0.5), matrix(depth, columns, draw.random() < 0.5)
    bias = matrix(1, columns, False) if draw.random() < 0.5 else None
    rectify, gate = draw.choice([(False, None), (True, None), (False, matrix(rows, columns, False))])
    strides = (
        left.stride(),
        right.stride(),
        bias is not None,
        rectify,
        None if gate is None else gate.stride(0),
    )
    module = ir.Module()
    product = products.Product(rows, depth, columns, *strides, rounded)
    function = products.define(module, product, lanes, registers)
    function.linkage = ""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        features=binding.get_host_cpu_features().flatten() if rounded else ""
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    result = torch.full((rows + 2, columns), 7.0)
    scratch = torch.full([product.scratch // 4 + 64], torch.nan)
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 6)(engine.get_function_address(function.name))(
        *(
            None if part is None else part.data_ptr()
            for part in (left, right, result[1:], bias, gate, scratch)
        )
    )
    left, right = (left.bfloat16(), right.bfloat16()) if rounded else (left, right)
    expected = left.double() @ right.double() + (0 if bias is None else bias)
    expected = expected.relu() if rectify else expected if gate is None else expected * (gate > 0)
    assert_close(result[1:-1].double(), expected, atol=1e-4, rtol=1e-4)
    assert (result[[0, -1]] == 7).all() and scratch[-64:].isnan().all()


@pytest.mark.parametrize("returned", [torch.float32, torch.bfloat16])
def test_autocast_layers_and_their_gradients_are_close_to_eager(returned):
    network = torch.nn.Sequential(torch.nn.Linear(5, 48), torch.nn.Tanh(), torch.nn.Linear(48, 40))

    def function(values):
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
            result = network(values).to(returned)
        return [result, *torch.autograd.grad(result.float().square().mean(), list(network.parameters()))]

    values = torch.randn(64, 5)
    for ours, eager in zip(Compiled(function)(values), function(values), strict=True):
        assert ours.dtype == eager.dtype and (ours - eager).norm() < 0.02 * eager.norm()
    graph = compiler._trace(function, [values]).module.graph
    rounded = sum(node.args[-1] for node in graph.nodes if node.target is layers.layer)
    assert rounded == (3 if layers._rounds_products() and returned == torch.float32 else 0)


def lookalikes(values, weight, rows):
    """Work after a product that it may take over, and much that only looks so."""
    stack, doubled = torch.stack([weight, -weight]), torch.stack([values, 2 * values])
    changed = values.clone()
    early = changed @ weight
    changed.zero_()
    return [
        (values @ weight + rows[0]).relu(),
        (values @ weight).relu() + rows[0],
        values @ weight + rows[0].unsqueeze(-1),
        torch.add(values @ weight, rows[0], alpha=2),
        torch.addmm(rows[0], values, weight, beta=3),
        (values @ weight).view(2, 8, 16) + rows.unsqueeze(1),
        (values @ weight).view(32, 8) + rows[0, :8],
        ((doubled @ stack).view(2, 4, 4, 16) + rows[:, None, None]).relu(),
        (doubled @ stack).view(4, 2, 4, 16) + rows[:, None],
        doubled @ stack + rows[0],
        (doubled @ stack).transpose(0, 1),
        (doubled @ stack).mT,
        (values @ weight).T.T.view(-1),
        values.T @ weight[:, :3],
        torch.cat([(values @ weight)[:, :2]], -1),
        values @ rows[0].expand(16, 16),
        (early + rows[0]).relu(),
        *(doubled.sum(dims, keepdim=True) for dims in (0, 1, (0, 1), (1, 2))),
        *torch.autograd.grad(((values @ weight).relu() @ weight).square().sum(), weight),
    ]


def test_fused_products_equal_eager_and_pass_a_nan_on():
    torch.manual_seed(0)
    weight, rows = torch.randn(16, 16, requires_grad=True), torch.randn(2, 16)

    def function(values):
        return lookalikes(values, weight, rows)

    values, compiled = torch.randn(16, 16), Compiled(function)
    assert_close(compiled(values), function(values), atol=1e-3, rtol=1e-4)
    values[3, 3] = torch.nan
    assert_close(compiled(values), function(values), atol=1e-3, rtol=1e-4, equal_nan=True)
    graph = compiler._trace(function, [values]).module.graph
    fused = [node.args for node in graph.nodes if node.target is layers.layer]
    assert all(any(arguments[place] for arguments in fused) for place in (2, 3, 4))


def test_rows_are_calls_in_turn_even_around_an_operation_left_to_torch():
    total = torch.zeros(3)
    compiled = Compiled(lambda row: [total.add_(row.sort().values) * 2])
    rows = torch.randn(5, 3)
    assert_close(compiled.map(rows)[0], 2 * rows.sort().values.cumsum(0))
    assert_close(total, rows.sort().values.sum(0))


def test_one_build_serves_any_number_of_rows(monkeypatch):
    table = torch.randn(5, 3)
    compiled = Compiled(lambda values, index: [values.cumsum(-1) + table[index], index + 1])
    for count in (2, 1, 4, 9):
        values, index = torch.randn(count, 3), torch.randint(5, (count,))
        assert_close(compiled.in_blocks(4, values, index), [values.cumsum(-1) + table[index], index + 1])
        monkeypatch.setattr(compiler, "_trace", lambda *_: pytest.fail("traced again"))
