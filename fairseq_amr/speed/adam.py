"""fairseq's Adam in one pass."""

import math
from typing import Any

import torch
from fairseq.optim.adam import Adam

from fairseq_amr.speed import private


class FusedAdam(Adam):
    """fairseq's Adam, with its state and its formula, in one pass over the weights where it makes seven."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        groups = [(group, [p for p in group["params"] if p.grad is not None]) for group in self.param_groups]
        if closure or not all(self._is_regular(group, weights) for group, weights in groups):
            return super().step(closure)
        for group, weights in groups:
            states = [self.state[weight] for weight in weights]
            for state in states:
                state["step"] += 1
            step, (beta1, beta2) = states[0]["step"], group["betas"]
            private.fused_adamw(
                weights,
                [weight.grad for weight in weights],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                [weights[0].new_full((), step)] * len(weights),
                lr=group["lr"],
                beta1=beta1,
                beta2=beta2,
                weight_decay=group["weight_decay"],
                # fairseq adds epsilon before it corrects the bias, and torch after.
                eps=group["eps"] / math.sqrt(1 - beta2**step),
                amsgrad=False,
                maximize=False,
            )
        return None

    def _is_regular(self, group: dict[str, Any], weights: list[torch.Tensor]) -> bool:
        """The first step, which makes the state, is never regular."""
        steps = {self.state[weight].get("step") for weight in weights}
        dense = all(w.dtype == torch.float32 and w.grad is not None and w.grad.is_contiguous() for w in weights)
        return len(steps) == 1 and None not in steps and dense and not group.get("amsgrad")


def fuse_adam(optimizer: Any) -> None:
    if type(optimizer.optimizer) is Adam and private.fused_adamw is not None:
        optimizer.optimizer.__class__ = FusedAdam
