"""The CPU's decoding kernels against plain torch."""

import os
import random
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from toy_models import batch, build, examples

from fairseq_amr.modules.attention import Attention
from fairseq_amr.modules.layers import ACTIVATIONS
from fairseq_amr.search.choice import best_of
from fairseq_amr.speed.accelerate import accelerate
from fairseq_amr.speed.cpu.attention import attend_rows
from fairseq_amr.speed.cpu.recording import RecordedStack
from fairseq_amr.speed.cpu.tiles import SUITS_THIS_CPU
from fairseq_amr.speed.frozen import freeze

pytestmark = pytest.mark.skipif(not SUITS_THIS_CPU, reason="needs AVX2")
T5 = {"positions": "relative", "rms_norm": True, "gated_ffn": True, "head_width": 4, "encoder_attention_heads": 6}


def close(actual, expected, tolerance=2e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


@pytest.fixture(params=[1, 2], ids=["one_thread", "two_threads"])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
@pytest.mark.parametrize(("heads", "size"), [(8, 64), (3, 7), (2, 128)])
def test_the_attention_kernel_equals_its_torch_form(dtype, tolerance, heads, size):
    torch.manual_seed(0)
    query, table = torch.randn(23, 3 * heads * size).to(dtype), torch.randn(200, 2 * heads * size).to(dtype)
    query[0] *= 10_000  # would overflow, and has no near ties for rounding to settle
    query[1] *= 5
    view = torch.randint(200, (23, 40)), torch.randint(1, 41, (23,)), torch.randn(40, heads)
    expected = Attention(0).over_rows(query.double(), table.double(), *view)
    close(attend_rows(query, table, *view).double(), expected, tolerance)


@pytest.mark.parametrize("relu", [False, True])
def test_an_int8_layer_is_close_and_ignores_batch_mates(relu, threads):
    torch.manual_seed(0)
    layer = torch.nn.Linear(500, 600)
    x = torch.randn(237, 500) * torch.logspace(-2, 2, 237)[:, None]
    x[5] = 0
    x[6], layer.weight.data[:50] = 1, 0.04
    x[7], x[7, ::128] = 1, 0  # the largest codes on both sides, which could overflow a sum
    expected = layer(x).detach().clamp(min=0 if relu else None, max=torch.inf)
    quantized = partial(freeze(accelerate(layer), "int8", []), relu=relu)
    errors = (quantized(x) - expected).norm(dim=1) / expected.norm(dim=1)
    assert 0.001 < errors.max() < 0.02
    assert quantized(x[:3]).equal(quantized(x)[:3])


def test_an_outlier_among_the_inputs_does_not_coarsen_the_rest():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(512, 64, bias=False), torch.randn(9, 512)
    x[:, 3] *= 300
    layer.weight.data[:, 3] /= 300
    assert (freeze(accelerate(layer), "int8", [])(x) - layer(x)).norm() < 0.02 * layer(x).norm()


def test_a_frozen_layer_equals_its_source_at_any_shape(threads):
    torch.manual_seed(0)
    shapes = random.Random(0)
    for _ in range(150):
        rows, inputs, outputs = (shapes.randint(1, shapes.choice([13, 80, 400])) for _ in range(3))
        layer, relu = torch.nn.Linear(inputs, outputs, bias=shapes.random() < 0.8), shapes.random() < 0.5
        x = torch.randn(inputs, rows).T if shapes.random() < 0.8 else torch.randn(2, rows - 1, inputs)
        expected = layer(x).detach().relu() if relu else layer(x).detach()
        close(accelerate(layer)(x, relu).detach(), expected, 1e-5)
        close(freeze(layer, "fp32", [])(x, relu), expected, 1e-5)
        close(freeze(layer, "int8", [])(x, relu), expected, 0.05)


def test_a_frozen_layer_refuses_what_it_would_misread():
    layer = freeze(accelerate(torch.nn.Linear(8, 4)), "fp32", [])
    for wrong in (torch.zeros(3, 7), torch.zeros(3, 8, dtype=torch.bfloat16)):
        with pytest.raises(RuntimeError, match="takes 8 float32"):
            layer(wrong)


def test_the_output_kernel_chooses_as_torch_does(threads):
    torch.manual_seed(0)
    shapes = random.Random(0)
    for _ in range(60):
        sentences, beams, words = shapes.randint(1, 50), shapes.randint(1, 7), shapes.choice([14, 64, 513, 3000])
        layer, x = torch.nn.Linear(24, words), torch.randn(sentences * beams, 24) * shapes.choice([1, 30])
        totals = -torch.rand(len(x)) * 5
        totals[torch.rand(len(x)) < 0.3] = -torch.inf
        log_probs = layer(x).detach().log_softmax(-1)
        log_probs[:, [1, 2]] = -torch.inf
        expected = best_of(log_probs, totals, beams)[0]
        output = freeze(accelerate(layer), "fp32", [])
        scores, parents, chosen = output.best_continuations(x, totals.numpy(), beams, (1, 2))
        close(scores, expected)
        close(np.where(scores > -np.inf, (log_probs + totals[:, None]).numpy()[parents, chosen], scores), expected)
        assert (parents // beams == np.arange(sentences)[:, None]).all()


def stepped(model, inputs, beams, steps):
    """Features at each step, while beams change places and sentences leave."""
    rng = torch.Generator().manual_seed(0)
    sentences, found = len(inputs["src_tokens"]), []
    stepper = model.decoder.start(model.encoder(inputs["src_tokens"], graphs=inputs["graphs"]), beams)
    for step in range(steps):
        found.append(stepper.step(torch.randint(4, 70, (sentences * beams,), generator=rng)))
        kept = torch.randperm(sentences, generator=rng)[: max(1, sentences - step % 4)].sort().values
        stepper.reorder((kept[:, None] * beams + torch.randint(beams, (len(kept), beams), generator=rng)).flatten())
        sentences = len(kept)
    return torch.cat(found)


@torch.inference_mode()
@pytest.mark.parametrize(
    ("variant", "settings", "sentences", "steps"),
    [
        ("mha-both", {}, 70, 70),
        ("anchored-text", {"post_norm": True, "decoder_ffn_embed_dim": 4000}, 3, 70),
        ("text", {**T5, "activation_fn": "gelu_accurate"}, 2, 140),
        *(("text", {"activation_fn": name, "gated_ffn": name == "relu"}, 2, 3) for name in ACTIVATIONS),
    ],
)
def test_a_recorded_step_equals_the_plain_model(variant, settings, sentences, steps, threads):
    inputs = batch(examples(sentences))["net_input"]
    expected = stepped(build(variant, accelerated=False, **settings), inputs, 3, steps)
    for precision, tolerance in (("fp32", 1e-5), ("int8", 0.05)):
        model = build(variant, **settings)
        frozen = model.decoding_copies.of(model, precision)
        assert all(type(stack) is RecordedStack for stack in frozen.decoder.stacks.values())
        assert (stepped(frozen, inputs, 3, steps) - expected).norm() < tolerance * expected.norm()


@torch.inference_mode()
@pytest.mark.parametrize("change", ["hook", "module", "dropout"])
def test_a_stack_that_was_changed_runs_as_it_is_written(change):
    inputs, results = batch(examples(2))["net_input"], []
    for accelerated in (True, False):
        model = build("text", accelerated=accelerated, activation_dropout=1)
        network = model.decoder.stacks["text"].layers[0].feed_forward
        if change == "hook":
            network.output.register_forward_hook(lambda _, __, output: output.flip(1))
        elif change == "module":
            network.activation = torch.nn.Softplus()
        else:
            network.dropout.train()
        results.append(stepped(model.decoding_copies.of(model, "fp32"), inputs, 2, 4))
    close(*results)


def test_low_precisions_hold_with_avx2_alone():
    chosen = "(int8_layer or any_shape) and one_thread or in_every_precision and cpu"
    command = [sys.executable, "-m", "pytest", "-q", __file__, __file__.replace("kernels.py", "model.py"), "-k", chosen]
    older = {"ONEDNN_MAX_CPU_ISA": "AVX2", "NUMBA_CPU_NAME": "znver3", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    run = subprocess.run(command, env={**os.environ, **older}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:]
