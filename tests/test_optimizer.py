"""Muon and the trapezoid schedule."""

import json
import re

import pytest
import torch
from commands import refused, run
from corpora import SMALL_MODEL, TRAIN

import fairseq_amr.register  # noqa: F401
from fairseq_amr.optim.muon import MATRIX, Muon

TRAPEZOID = f"fairseq-train bin {TRAIN} {SMALL_MODEL} --optimizer muon --lr-scheduler trapezoid --no-save"


def test_matrices_take_torchs_muon_steps_and_the_rest_adamws():
    torch.manual_seed(0)
    start = [torch.randn(shape) * 0.1 for shape in [(32, 32), (32, 32), (96, 32), (32, 64), (300, 32), (32,)]]
    ours, theirs = ([weight.clone().requires_grad_() for weight in start] for _ in range(2))
    for weight in ours[:4]:
        weight.param_group = MATRIX
    adam = {"lr": 0.01, "betas": (0.9, 0.98), "eps": 1e-8}
    optimizers = [
        Muon(ours, {**adam, "weight_decay": 0.5}),
        torch.optim.Muon(theirs[:4], lr=0.01, weight_decay=0.5, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[4:5], **adam, weight_decay=0.5),
        torch.optim.AdamW(theirs[5:], **adam, weight_decay=0),
    ]
    for _ in range(4):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours[4:], theirs[4:])
    for one, other, first in zip(ours[:4], theirs[:4], start[:4], strict=True):
        assert (one - other).norm() < 0.05 * (other - first).norm()  # torch's works in bf16


@pytest.mark.parametrize("end", ["--max-epoch 10", "--max-update 30", "--max-epoch 10 --max-update 100000"])
def test_the_rate_rises_holds_and_has_all_but_gone_at_the_first_limit(binarized, end):
    result = run(f"{TRAPEZOID} {end} --warmup-updates 4 --log-interval 1 --disable-validation", binarized)
    rates = [float(json.loads(rate)) for rate in re.findall(r'"lr": ("[^"]+")', result.out + result.err)]
    peak = rates.index(0.005)
    assert rates[0] < rates[1] < rates[peak] == rates[peak + 1]
    assert rates[peak:] == sorted(rates[peak:], reverse=True) and rates[-1] < 0.0005


def test_a_run_without_an_end_is_refused(binarized):
    assert "needs --max-epoch or --max-update" in refused(TRAPEZOID, binarized)
