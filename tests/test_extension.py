"""A user's own modules, hooks and --user-dir."""

import json
import shutil
import sys

import pytest
import torch
from commands import ROOT, refused, run, run_installed
from corpora import OPTIMIZE, PLUGIN, PREFIXES, SMALL_MODEL, TRAIN, lines_of, write_corpus
from toy_models import DICTIONARY, TASK, VARIANTS, batch, build, examples, logits

from fairseq_amr.criterions.label_smoothed import AmrCriterion, AmrCriterionConfig
from fairseq_amr.modules.attention import Attention
from fairseq_amr.scoring.files import read_translations
from fairseq_amr.search.generator import Generator
from fairseq_amr.speed.accelerate import accelerate


def test_the_example_runs_from_training_to_translation(tmp_path):
    write_corpus(tmp_path)
    shutil.copytree(ROOT / "examples/extension", tmp_path / "extension")
    run(f"fairseq-amr prepare {PREFIXES} --vocab-size 200", tmp_path)
    sizes = SMALL_MODEL.removeprefix("--arch amr_transformer_tiny")
    experiment = "fairseq-amr experiment bin --output runs --user-dir extension --systems gated --seeds 1 --bf16"
    run(f"{experiment} {sizes} --max-epoch 6 --max-tokens 600 --warmup-updates 5 --num-workers 0", tmp_path)
    assert json.loads((tmp_path / "runs/model/model.json").read_text())["config"]["graph_network"] == "gcn"
    translate = "fairseq-amr translate runs/model --input test.en --graphs test.amr"
    assert "needs the extension 'extension'" in refused(translate, tmp_path)
    translated = run(f"{translate} --user-dir extension", tmp_path).out.splitlines()
    assert translated == read_translations(next(tmp_path.glob("runs/gated*/test.log")))
    assert len(translated) == len(lines_of(tmp_path / "test.en")) and all(translated)
    export = f"fairseq-amr export {next(tmp_path.glob('runs/gated*/averaged.pt'))} --data bin --output again"
    assert "needs the extension" in refused(export, tmp_path)
    run(f"{export} --user-dir extension", tmp_path)


def test_a_folder_that_only_imports_the_package_gets_its_defaults(binarized, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text("import fairseq_amr\n")
    train = f"fairseq-train bin --user-dir {tmp_path}/mine {OPTIMIZE} {SMALL_MODEL} --bf16 --max-update 1 --no-save"
    result = run(train, binarized)
    assert "task: AmrTranslationTask" in result.out + result.err


class Doubled(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Blunt(Attention):
    def forward(self, query, key, value, bias):
        return super().forward(query / 3, key, value, bias)


def subclass_linears(model):
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.__class__ = Doubled


def subclass_attention(model):
    for module in model.modules():
        if isinstance(module, Attention):
            module.__class__ = Blunt


def hook_everything(model):
    for module in model.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Dropout | Attention):
            module.register_forward_hook(lambda _, __, output: 0.9 * output - 0.01 * output.abs())


@pytest.mark.parametrize("change", [subclass_linears, subclass_attention, hook_everything])
@pytest.mark.parametrize("when", ["before", "after"])
def test_subclasses_and_hooks_run_as_written(change, when):
    items = examples(4) + examples(1, concepts=(70, 70))

    def results(model):
        found = Generator([model], DICTIONARY, beam_size=1, max_len_b=4).generate([model], batch(items))
        loss = AmrCriterion(AmrCriterionConfig(sentence_avg=False), TASK)(model, batch(items))[0]
        return loss, [beam[0]["positional_scores"] for beam in found]

    plain, fast = build("mha-both", accelerated=False), build("mha-both", accelerated=when == "after")
    unchanged = results(fast)
    change(plain)
    change(fast)
    torch.testing.assert_close(results(accelerate(fast)), results(plain), atol=1e-3, rtol=1e-3)
    assert abs(unchanged[0] - results(fast)[0]) > 0.05


@pytest.mark.parametrize("variant", VARIANTS)
def test_acceleration_changes_no_output_or_gradient(variant):
    results = []
    for model in (build(variant), build(variant, accelerated=False)):
        output = torch.cat(logits(model, examples(5) + examples(1, concepts=(70, 70))))
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        results.append((output, *torch.autograd.grad(output.square().mean(), weights)))
    assert not any(type(module).__module__.startswith("fairseq_amr.speed") for module in model.modules())
    torch.testing.assert_close(*results, atol=2e-4, rtol=2e-4)


def test_training_without_acceleration_or_with_recomputing_takes_the_same_steps(binarized, tmp_path):
    train = f"fairseq-train bin {TRAIN} {SMALL_MODEL} --optimizer sgd --lr 0.1 --max-update 3 --disable-validation"
    exact = "--dropout 0 --graph-dropout 0"
    for number, (flags, other) in enumerate([(exact, "--no-acceleration"), ("", "--checkpoint-activations")]):
        for name, more in (("one", ""), ("other", other)):
            run(f"{train} {flags} {more} --save-dir {tmp_path}/{name}{number}", binarized)
        weights = (torch.load(tmp_path / f"{name}{number}/checkpoint_last.pt")["model"] for name in ("one", "other"))
        torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)


WITHOUT_PRIVATE_NAMES = """
import sys, torch, torch._dynamo, fairseq
del torch._fused_adamw_, torch.cpu._is_avx512_bf16_supported
torch.ops.mkldnn = torch.ops.onednn = object()
from fairseq_amr.cli.main import main
from fairseq_amr.speed import private
assert private.onednn_linear is private.fused_adamw is None
sys.exit(main("translate model --input test.en --graphs test.amr --precision int8".split()))
"""


def test_a_torch_without_our_private_functions_still_translates(tmp_path):
    (tmp_path / "use.py").write_text(WITHOUT_PRIVATE_NAMES)
    stored = ROOT / "tests/formats/2"
    assert run_installed(f"{sys.executable} {tmp_path}/use.py", stored).out == (stored / "expected.de").read_text()


def test_flags_pasted_from_a_transformer_command_line_work(binarized, tmp_path):
    pasted = (
        "--share-decoder-input-output-embed --encoder-normalize-before --decoder-normalize-before "
        "--decoder-embed-dim 32 --decoder-attention-heads 4 --activation-fn gelu --relu-dropout 0.2"
    )
    run(f"fairseq-train bin {TRAIN} {SMALL_MODEL} {pasted} --max-update 40 --save-dir {tmp_path}", binarized)
    config = torch.load(tmp_path / "checkpoint_last.pt")["cfg"]["model"]
    assert (config["activation_fn"], config["activation_dropout"]) == ("gelu", 0.2)
    generate = f"fairseq-generate bin {PLUGIN} --path {tmp_path}/checkpoint_last.pt --max-len-b 30"
    assert all(
        line.endswith(".") and " ." not in line for line in run(f"{generate} --tokenizer moses", binarized).translations
    )
    assert run(generate, binarized).lines("H") != run(f"{generate} --retain-dropout", binarized).lines("H")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--decoder-embed-dim 64", "Use --encoder-embed-dim 64"),
        ("--post-norm --encoder-normalize-before", "opposites"),
        ("--encoder-learned-pos", "use --arch transformer"),
        ("--encoder-integration gated", "no integration 'gated'"),
    ],
)
def test_flags_that_cannot_work_say_what_to_use(binarized, flags, message):
    assert message in refused(f"fairseq-train bin {TRAIN} {SMALL_MODEL} {flags} --max-update 1 --no-save", binarized)
