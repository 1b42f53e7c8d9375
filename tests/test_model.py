import random
import resource
from types import SimpleNamespace

import paper_equations
import pytest
import torch
from commands import attempt
from corpora import SMALL_MODEL, TRAIN, random_amr
from toy_models import TASK, TRANSFORMER, VARIANTS, batch, build, examples, logits

from fairseq_amr.criterions.label_smoothed import AmrCriterion, AmrCriterionConfig
from fairseq_amr.graphs.amr import parse_penman
from fairseq_amr.modules import segments
from fairseq_amr.modules.layers import Layer, StackShape
from fairseq_amr.speed import attention, subgraphs
from fairseq_amr.speed import loss as loss_module
from fairseq_amr.speed.accelerate import accelerate
from fairseq_amr.speed.cpu import attention as cpu_attention
from fairseq_amr.speed.dropout import FastDropout

from fairseq.utils import apply_to_sample  # isort: skip

both_ways = pytest.mark.parametrize("accelerated", [True, False], ids=["accelerated", "plain"])
every_variant = pytest.mark.parametrize("variant", VARIANTS)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def close(actual, expected, tolerance=2e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def trained_weights(model):
    return [weight for weight in model.parameters() if weight.requires_grad]


def check_against_paper(variant, items, **settings):
    model = build(variant, **settings)
    heads = TRANSFORMER["encoder_attention_heads"]
    fast = torch.cat(logits(model, items))
    slow = torch.cat([paper_equations.logits(model, item, heads, **VARIANTS[variant]) for item in items])
    close(fast, slow)
    probe, weights = torch.randn_like(fast), trained_weights(model)
    # autograd.grad refuses a weight that is not used.
    close(torch.autograd.grad(fast, weights, probe), torch.autograd.grad(slow, weights, probe), 1e-3)


@pytest.mark.parametrize("variant", [name for name in VARIANTS if "arch" not in VARIANTS[name]])
@both_ways
def test_outputs_and_gradients_follow_the_papers_equations(variant, accelerated):
    check_against_paper(variant, examples(5), locality=0, accelerated=accelerated)


@pytest.mark.parametrize(
    ("module", "setting", "value"),
    [(subgraphs, "MAX_DENSE_NODES", 0), (attention, "_CPU_GROUP_COST", 5), (attention, "_MAX_EXPLICIT_SCORES", 0)],
)
def test_each_attention_path_follows_the_equations(monkeypatch, module, setting, value):
    monkeypatch.setattr(module, setting, value)
    items = examples(5, seed=1)
    items[0].graph = parse_penman("(a / boy :mod a :ARG0 (b / tree :ARG1 a))")
    check_against_paper("mha-both", items, locality=0)
    check_against_paper("mha-both", items, locality=1)


@every_variant
def test_every_weight_gets_a_gradient(variant):
    model = build(variant)
    torch.cat(logits(model, examples(6))).square().sum().backward()
    weights = [(name, weight) for name, weight in model.named_parameters() if not name.endswith(".slopes")]
    assert [name for name, weight in weights if not weight.grad.abs().sum() > 1e-4] == []


@every_variant
@pytest.mark.parametrize("left_pad", [True, False])
def test_batch_mates_do_not_change_logits(variant, left_pad):
    model, items = build(variant), examples(6) + examples(1, concepts=(70, 70))
    close(logits(model, items, left_pad=left_pad), [logits(model, [item])[0] for item in items])


@every_variant
@pytest.mark.parametrize("kernels", [cpu_attention.DTYPES, ()], ids=["kernel", "torch"])
def test_steps_equal_teacher_forcing(variant, kernels, monkeypatch):
    monkeypatch.setattr(cpu_attention, "DTYPES", kernels)
    model, items = build(variant), examples(4)
    for item in items:
        item.target = torch.randint(4, 70, (40,))  # longer than the cache's first allocation
    inputs = batch(items)["net_input"]
    with torch.no_grad():
        expected, encoded, state = model(**inputs)[0], model.encoder.forward_torchscript(inputs), {}
        for step in range(40):
            stepped = model.decoder(inputs["prev_output_tokens"][:, : step + 1], encoded, state)[0]
            close(stepped[:, 0], expected[:, step])


@every_variant
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_missing_and_single_node_graphs_train_in_every_precision(variant, dtype, device):
    items = examples(3)
    items[0].graph, items[1].graph = None, parse_penman("(a / boy)")
    criterion = AmrCriterion(AmrCriterionConfig(sentence_avg=False), TASK)
    expected = criterion(build(variant), batch(items))[0]
    model, sample = build(variant).to(device, dtype), batch(items)
    for module in model.modules():  # cuDNN has no backward pass for a recurrent layer in eval mode
        module.training = isinstance(module, torch.nn.RNNBase)
    sample["target"] = sample["target"].to(device)
    sample["net_input"].update({k: v.to(device) for k, v in sample["net_input"].items() if k != "graphs"})
    loss = criterion(model, sample)[0]
    loss.backward()
    close(loss.cpu(), expected, 0.03)
    assert all(weight.grad.isfinite().all() for weight in trained_weights(model))


@pytest.mark.parametrize("variant", ["mha-both", "anchored-text"])
@pytest.mark.parametrize("device", DEVICES)
def test_autocast_keeps_layers_in_half_precision(variant, device):
    model, sample, seen = build(variant), batch(examples(3)), []
    criterion = AmrCriterion(AmrCriterionConfig(sentence_avg=False), TASK)
    expected = criterion(model, sample)[0]
    model.encoder.text.layers[0].feed_forward.register_forward_hook(lambda _, __, output: seen.append(output.dtype))
    with torch.autocast(device, torch.bfloat16):
        loss = criterion(model.to(device), apply_to_sample(lambda tensor: tensor.to(device), sample))[0]
    loss.backward()
    assert seen == [torch.bfloat16]
    close(loss.cpu(), expected, 0.03)
    assert all(weight.grad.isfinite().all() for weight in trained_weights(model))


def test_batched_gradients_take_fairseqs_steps(binarized, tmp_path):
    train = f"fairseq-train bin {TRAIN} {SMALL_MODEL} --max-update 4 --update-freq 2 --clip-norm 0.1 --cpu"
    for number, flags in enumerate(["--optimizer sgd --lr 1", "--optimizer sgd --lr 1 --fp16 --fp16-init-scale 2"]):
        weights = []
        for setup in (None, without_batched_gradients):
            folder = tmp_path / f"{number}{bool(setup)}"
            result = attempt(f"{train} {flags} --disable-validation --save-dir {folder}", binarized, setup=setup)
            assert result.code == 0, result.err[-2000:]
            weights.append(torch.load(folder / "checkpoint_last.pt", weights_only=False)["model"])
        close(*weights, 1e-3 if number else 1e-5)


def without_batched_gradients():
    from fairseq_amr.tasks import amr_translation

    amr_translation.batch_gradients = id


def test_one_huge_graph_does_not_pad_the_batch():
    items = examples(300, concepts=(1, 3))
    items[7].graph = parse_penman(random_amr(random.Random(0), 760))
    assert len(items[7].graph.labels) > 1800
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    torch.cat(logits(build("mha-both"), items)).sum().backward()
    # Padded, one layer's scores alone would take 8 GB.
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 500_000


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_criterion_equals_fairseqs(smoothing):
    from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion

    model, sample = build("mha-both"), batch(examples(40))
    ours = AmrCriterion(AmrCriterionConfig(label_smoothing=smoothing, sentence_avg=False), TASK)
    stock = LabelSmoothedCrossEntropyCriterion(TASK, False, smoothing, report_accuracy=True)
    (loss, size, log), (stock_loss, stock_size, stock_log) = ours(model, sample), stock(model, sample)
    close(log, stock_log)
    assert size == stock_size
    weights = trained_weights(model)
    close(torch.autograd.grad(3 * loss, weights), torch.autograd.grad(3 * stock_loss, weights), 2e-3)


@both_ways
@pytest.mark.parametrize("variant", ["anchored-text", "dual2seq"])
def test_consistency_adds_the_divergence_between_two_passes(variant, accelerated, monkeypatch):
    from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss

    model, items = build(variant, accelerated=accelerated).train(), examples(60)
    for module in model.modules():
        module.training = module is model  # without dropout, the passes differ in their graphs alone
    monkeypatch.setattr(loss_module, "_CPU_LOGITS", 1)
    bare = [SimpleNamespace(**{**vars(item), "graph": None}) for item in items]
    sample = {**batch(items), "second_graphs": batch(bare)["net_input"]["graphs"]}
    loss, size, log = AmrCriterion(AmrCriterionConfig(consistency=0.7, sentence_avg=False), TASK)(model, sample)
    p, q = (torch.cat(logits(model, each)).log_softmax(-1) for each in (items, bare))
    target = torch.cat([item.target for item in items])
    (first, first_nll), (second, second_nll) = (label_smoothed_nll_loss(each, target, 0.1) for each in (p, q))
    expected = (first + second + 0.7 * ((p.exp() - q.exp()) * (p - q)).sum()) / 2
    close((loss, log["nll_loss"]), (expected, (first_nll + second_nll) / 2))
    assert size == log["ntokens"] == len(target)
    weights = trained_weights(model)
    close(torch.autograd.grad(3 * loss, weights), torch.autograd.grad(3 * expected, weights), 2e-3)


def test_dropout_masks_are_fair_fresh_and_seeded():
    dropout, ones = FastDropout(0.3), torch.ones(200, 500)
    torch.manual_seed(0)
    masks = torch.stack([dropout(ones) for _ in range(50)])
    close(masks.unique(), torch.tensor([0, 1 / 0.7]))
    assert abs(masks.mean() - 1) < 0.005
    assert (torch.corrcoef(masks.flatten(1)) - torch.eye(50)).abs().max() < 0.02
    layer = accelerate(Layer(StackShape(1, 4, 4, 1, dropout=0.3)))
    torch.manual_seed(0)
    x, residual = ones.clone().requires_grad_(), ones.clone().requires_grad_()
    summed = layer.residual(residual, torch.nn.Identity(), lambda _: x)
    close((summed, *torch.autograd.grad(summed.sum(), [x, residual])), (masks[0] + 1, masks[0], ones))
    assert dropout.eval()(ones) is ones


def test_torch_scatter_agrees_with_torch(monkeypatch):
    pytest.importorskip("torch_scatter")
    monkeypatch.setattr(subgraphs, "MAX_DENSE_NODES", 0)
    model, results = build("mha-both"), []
    for use in (False, True):
        monkeypatch.setattr(segments, "USE_TORCH_SCATTER", use)
        output = torch.cat(logits(model, examples(5)))
        results.append((output, *torch.autograd.grad(output.square().mean(), trained_weights(model))))
    close(*results)


def test_fused_adam_takes_fairseqs_steps():
    from fairseq.optim.adam import Adam

    from fairseq_amr.speed.adam import FusedAdam

    results = []
    for kind in (Adam, FusedAdam):
        torch.manual_seed(0)
        weights = [torch.randn(7, 5, requires_grad=True), torch.randn(3, requires_grad=True)]
        optimizer = kind(weights, lr=0.01, betas=(0.9, 0.98), eps=0.01, weight_decay=0.1)
        for _ in range(5):
            for weight in weights:
                weight.grad = torch.randn_like(weight) * 0.01
            optimizer.step()
        results.append((weights, optimizer.state_dict()["state"]))
    close(*results, 1e-6)
