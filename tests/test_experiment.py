import json
import random
import re
import shlex
import subprocess
import time

import numpy as np
import pytest
from commands import ROOT, full_at, installed, refused, run
from corpora import PREFIXES, SMALL_MODEL, lines_of, write_corpus, write_lines

from fairseq_amr.data.folder import DataFolder
from fairseq_amr.experiment.plan import Plan
from fairseq_amr.experiment.results import Results
from fairseq_amr.experiment.systems import RECIPES, SYSTEMS
from fairseq_amr.experiment.verdict import Contest
from fairseq_amr.experiment.watching import Watcher
from fairseq_amr.scoring.metrics import MetricSettings

SIZES = SMALL_MODEL.removeprefix("--arch amr_transformer_tiny ")
EXPERIMENT = (
    f"fairseq-amr experiment bin --output runs --seeds 1 --generate-flags='--max-len-b 25 --num-workers 0' {SIZES} "
    "--max-epoch 8 --max-tokens 600 --warmup-updates 5 --num-workers 0"
)


@pytest.fixture
def prepared(tmp_path):
    write_corpus(tmp_path)
    run(f"fairseq-amr prepare {PREFIXES} --vocab-size 200 --no-moses", tmp_path)
    return tmp_path


def commands(result, program="fairseq-train"):
    return [line for line in result.out.splitlines() if line.startswith(program)]


def test_an_experiment_carries_on_after_a_full_disk_and_a_kill_to_its_table_report_and_model(prepared):
    message = refused(EXPERIMENT, prepared, setup=full_at(300_000))
    assert "Is the disk full?" in message and message.count("error:") == 1
    process = installed(f"{EXPERIMENT} --only 2", prepared)
    while not any(prepared.glob("runs/anchored*/checkpoints/checkpoint2.pt")) and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.communicate()
    result = run(EXPERIMENT, prepared)
    assert "Loaded checkpoint" in next(prepared.glob("runs/anchored*/train.log")).read_text()
    summary = json.loads((prepared / "runs/results.json").read_text())
    rows = {row["name"]: row for row in summary["systems"]}
    assert list(rows) == ["text", "anchored", "anchored, decoded with no graphs", "chain"]
    assert rows["text"]["parameters"] < rows["anchored"]["parameters"] == rows["chain"]["parameters"]
    assert "against chain" in summary["verdict"] and summary["verdict"] in result.out
    assert "INFO" not in result.err
    assert "Learning curves" in (prepared / "runs/report.html").read_text()

    best = "text"  # one seed cannot show that the graph helped
    translated = run("fairseq-amr translate runs/model --input test.en --max-len-b 25", prepared)
    (prepared / "out").write_text(translated.out)
    scored = json.loads(run("fairseq-amr score --ref test.de out --json --resamples 0", prepared).out)
    assert summary["exported"].startswith(best) and [scored["systems"][0]["bleu"]] == pytest.approx(rows[best]["bleu"])

    run(EXPERIMENT, prepared)
    for name, change in (("results.md", "my notes"), ("model/model.json", '{"files": {}}')):
        written = (prepared / "runs" / name).read_text()
        (prepared / "runs" / name).write_text(change)
        assert "would be replaced" in refused(EXPERIMENT, prepared)
        (prepared / "runs" / name).write_text(written)

    assert run(f"{EXPERIMENT} --dry-run", prepared).out.count("(finished)") == 3
    assert "(finished)" not in run(f"{EXPERIMENT} --dry-run --lr 0.004", prepared).out
    write_lines(prepared / "train.de", [f"{line} ja" for line in lines_of(prepared / "train.de")])
    run(f"fairseq-amr prepare {PREFIXES} --vocab-size 200 --no-moses --overwrite", prepared)
    assert "(finished)" not in run(f"{EXPERIMENT} --dry-run", prepared).out


def test_every_systems_printed_command_trains(prepared):
    names = [name for name, system in SYSTEMS.items() if system.is_trained]
    plan = run(f"fairseq-amr experiment bin --output runs --seeds 1 --dry-run --systems {','.join(names)}", prepared)
    assert not (prepared / "runs").exists()
    sizes = {}
    for name, command in zip(names, commands(plan), strict=True):
        result = run(
            f"{command} --max-update 1 --max-tokens 100 --no-save --disable-validation --num-workers 0", prepared
        )
        sizes[name] = int(re.search(r"model params: ([\d,]+)", result.out + result.err)[1].replace(",", ""))
    assert sizes["text-matched"] == pytest.approx(sizes["amr"], rel=0.001)
    assert sizes["graph-to-sequence"] < sizes["single-decoder"] < sizes["direct"] < sizes["amr"] == sizes["empty"]


def test_recipes_seeds_and_other_folders(prepared):
    run(f"fairseq-amr prepare {PREFIXES} --vocab-size 100 --destdir other", prepared)
    command = "fairseq-amr experiment bin --output runs --dry-run --systems amr amr@b --data b=other"
    trainings = list(map(shlex.split, commands(run(f"{command} --recipe paper-en-vi --seeds 4,7 -- --bf16", prepared))))
    assert [(words[1], words[words.index("--seed") + 1]) for words in trainings] == [
        (folder, seed) for seed in "47" for folder in ("bin", "other")
    ]
    assert all({"amr_transformer_iwslt", "--bf16"} <= set(words) for words in trainings)
    run(f"fairseq-amr prepare {PREFIXES} --testpref dev --destdir other --overwrite", prepared)
    assert "different 'test' sets" in refused(command, prepared)


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        (300, "--max-tokens 1024 --max-epoch 80 --weight-decay 0.8 "),
        (2000, "--max-tokens 1024 --max-epoch 32 --weight-decay 0.8 "),
        (20_000, "--max-tokens 2048 --swap-phrases 0.5 --max-epoch 24 --weight-decay 0.4 "),
        (40_000, "--max-tokens 2048 --max-epoch 16 --weight-decay 0.2 "),
    ],
)
def test_every_system_gets_the_recipe_that_fits_the_main_corpus(tmp_path, pairs, expected):
    write_corpus(tmp_path)
    prepare = f"fairseq-amr prepare {PREFIXES} --graph-format none --no-moses"
    run(f"{prepare} --destdir other", tmp_path)
    for name in ("train.en", "train.de"):
        write_lines(tmp_path / name, (lines_of(tmp_path / name) * 300)[:pairs])
    run(prepare, tmp_path)
    plan = run(
        "fairseq-amr experiment bin --output runs --data b=other --systems text text@b --seeds 1 --dry-run", tmp_path
    )
    assert [expected in command for command in commands(plan)] == [True, True]


@pytest.mark.parametrize(("limits", "last"), [((16, 0), 16), ((16, 520), 6), ((4, 520), 4), ((0, 500), 5)])
def test_progress_counts_the_epochs_that_will_run(tmp_path, limits, last):
    log, shown = tmp_path / "train.log", []
    watcher = Watcher("text", log, limits, shown.append)
    log.write_text('{"epoch": 2, "train_loss": "5", "train_num_updates": "200"}\n')
    watcher.look()
    assert shown == [f"#   text: epoch 2 of {last}"]


def test_mistakes_get_one_message(prepared):
    assert "no system 'arm'" in refused(f"{EXPERIMENT} --systems arm", prepared)
    assert "--tokenize" in refused(f"{EXPERIMENT} --tokenize moses", prepared)
    assert "--baem" in refused(f"{EXPERIMENT} --generate-flags='--baem 4'", prepared)
    assert not (prepared / "runs").exists()
    assert "Use --seeds" in refused(f"{EXPERIMENT} --seed 4", prepared)
    assert "unrecognized arguments: --nonsense" in refused(f"{EXPERIMENT} --nonsense", prepared)
    write_lines(prepared / "test.de", [*lines_of(prepared / "test.de")[:-1], "der alte Hund " * 400])
    run(f"fairseq-amr prepare {PREFIXES} --overwrite", prepared)
    assert f"Line {len(lines_of(prepared / 'test.de'))} of test.de has" in refused(EXPERIMENT, prepared)
    assert not (prepared / "runs").exists()


def test_a_job_is_not_reused_after_its_preset_or_code_changes(prepared):
    def folder(width, code="", comment=""):
        (prepared / "mine").mkdir(exist_ok=True)
        (prepared / "mine/width.txt").write_text(str(width))
        (prepared / "mine/__init__.py").write_text(
            "import dataclasses, pathlib, fairseq_amr.register\n"
            "from fairseq_amr.models import amr_transformer as model, config\n"
            "width = int(pathlib.Path('mine/width.txt').read_text())\n"
            "fields = [('encoder_embed_dim', int, width)]\n"
            "preset = dataclasses.make_dataclass('Preset', fields, bases=(config.TinyConfig,))\n"
            f"model.register_presets(model.AmrTransformer, {{'mine': preset}})  # {comment}\n{code}"
        )
        command = "fairseq-amr experiment bin --output runs --user-dir mine --preset mine --systems text --dry-run"
        return re.search(r"--save-dir (\S+)", run(command, prepared).out)[1]

    assert folder(32) == folder(32, comment="only a remark")
    assert len({folder(32), folder(64), folder(32, code="model.MAX_NODES = 3000")}) == 3


@pytest.mark.parametrize(
    ("amr", "shuffled", "helped"),
    [([0.05] * 3, 0.4, True), ([0.05] * 3, 0.05, False), ([0.0, 0.0, 0.45], 0.4, False), ([0.05] * 2, 0.4, False)],
    ids=["beats both", "the control is as good", "seeds disagree", "two seeds"],
)
def test_the_verdict_needs_a_clear_win_over_text_and_the_control(prepared, amr, shuffled, helped):
    """Finished jobs are simulated: each outputs the reference with a given share of its words wrong."""
    data, recipe, rng = DataFolder.open(prepared / "bin"), RECIPES["small"], random.Random(0)
    error_rates = {"text": [0.4] * 3, "amr": amr, "shuffled": [shuffled] * 3}
    seeds, decoding = list(range(len(amr))), ["--max-tokens", "4096"]
    jobs = Plan(data, {}, prepared / "runs", list(error_rates), seeds, recipe, recipe.preset, [], decoding).jobs()
    for job in jobs:
        job.folder.mkdir(parents=True)
        for step in job.steps()[2:]:
            references, rate = lines_of(data.raw(step.name.split("-")[0], "de")), error_rates[job.label][job.seed]
            noisy = (" ".join(word if rng.random() >= rate else "x" for word in line.split()) for line in references)
            write_lines(job.log(step.name), noisy)
    results = Results(jobs, MetricSettings(), 1)
    assert str(results.verdict()).startswith("The graph helped") == helped
    assert results.best_job().label == ("amr" if helped else "text")


def test_test_pairs_that_stand_in_training_are_also_left_out(prepared):
    for language in ("en", "de"):
        lines = lines_of(prepared / f"test.{language}")
        write_lines(prepared / f"test.{language}", lines + lines_of(prepared / f"train.{language}")[:20])
    run(f"fairseq-amr prepare {PREFIXES} --graph-format none --overwrite", prepared)
    data, recipe, decoding = DataFolder.open(prepared / "bin"), RECIPES["small"], ["--max-tokens", "4096"]
    [job] = Plan(data, {}, prepared / "runs", ["text"], [1], recipe, recipe.preset, [], decoding).jobs()
    job.folder.mkdir(parents=True)
    write_lines(job.log("train"), ["num. shared model params: 1"])
    write_lines(job.log("valid"), lines_of(prepared / "dev.de"))
    write_lines(job.log("test"), ["x"] * len(lines) + lines_of(prepared / "train.de")[:20])
    [row] = Results([job], MetricSettings(), 1).records()
    assert row["bleu"][0] > 10 and row["bleu_unseen"] == 0


@pytest.mark.parametrize("seeds", [3, 5])
def test_systems_that_are_equally_good_seldom_pass(seeds):
    """The worst case: so many sentences that the bootstrap takes any gap for real."""
    scores = np.random.default_rng(0).normal(27, 0.4, (4000, 3, seeds)).tolist()
    won = np.array([[Contest("", own, rival, 0).is_won for rival in rivals] for own, *rivals in scores])
    print(f"{seeds} seeds: {won[:, 0].mean():.1%} beat one rival, and {won.all(1).mean():.1%} beat two")
    assert won[:, 0].mean() < 0.028 and won.all(1).mean() < 0.01


@pytest.mark.parametrize("pair", ["en-de", "en-vi"])
def test_the_example_script_has_the_papers_recipe(pair):
    printing = f'fairseq-train() {{ echo "$@"; }}; source {ROOT}/examples/train_paper.sh {pair} bin'
    recipe = RECIPES[f"paper-{pair}"]
    expected = f"bin --user-dir fairseq_amr --arch {recipe.preset} {' '.join(recipe.flags_for(1000, False))}"
    printed = subprocess.check_output(["bash", "-c", printing], text=True).strip()
    assert set(printed.split(" --")) == set(expected.split(" --"))
