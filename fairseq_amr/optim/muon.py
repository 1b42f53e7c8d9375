"""Muon (Jordan et al. 2024) for the layers' matrices, and AdamW for embeddings, biases and norms."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from omegaconf import II
from torch import Tensor, nn
from torch.optim.adamw import adamw

from fairseq_amr.errors import UserError
from fairseq_amr.models.habits import flag
from fairseq_amr.speed.linear import suits_onednn
from fairseq_amr.speed.private import for_each

MUON = "muon"

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
MATRIX = "matrix"
# Ours and the transformer's, and that of fairseq's other decoders. Like a table, they have a row for each word.
_OUTPUT_LAYERS = ("output_projection", "fc_out")


@dataclass
class MuonConfig(FairseqDataclass):
    weight_decay: float = flag(0.8, "matrices and tables shrink by this times the learning rate in each update")
    adam_betas: Any = flag("(0.9, 0.98)", "betas for the weights that AdamW trains")
    adam_eps: float = flag(1e-8, "epsilon for the weights that AdamW trains")
    lr: list[float] = II("optimization.lr")


@register_optimizer(MUON, dataclass=MuonConfig)
class FairseqMuon(FairseqOptimizer):
    def __init__(self, cfg: MuonConfig, params: Iterable[Tensor]) -> None:
        super().__init__(cfg)
        self._optimizer = Muon(params, self.optimizer_config)

    @property
    def optimizer_config(self) -> dict[str, Any]:
        try:
            first, second = map(float, str(self.cfg.adam_betas).strip("()[] ").split(","))
        except ValueError:
            raise UserError("--adam-betas takes two numbers, as in '(0.9,0.98)'.") from None
        return {
            "lr": self.cfg.lr[0],
            "weight_decay": self.cfg.weight_decay,
            "betas": (first, second),
            "eps": self.cfg.adam_eps,
            "fused": True,  # tells torch to load step counts onto the weights' device
        }


def tag_matrices(model: nn.Module, optimizer: str) -> None:
    """fairseq gives an optimizer no names, but keeps this tag on the full-precision copies that it makes."""
    tables = {id(module.weight) for module in model.modules() if isinstance(module, nn.Embedding)}
    for name, module in model.named_modules() if optimizer == MUON else ():
        if isinstance(module, nn.Linear | nn.RNNBase | nn.RNNCellBase) and not name.endswith(_OUTPUT_LAYERS):
            for weight in module.parameters(recurse=False):
                if weight.ndim == 2 and id(weight) not in tables:
                    vars(weight)["param_group"] = MATRIX


class Muon(torch.optim.Optimizer):
    """fairseq drives one optimizer, and torch's Muon takes matrices only, one at a time and always in bf16."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices: dict[torch.Size, list[Tensor]] = defaultdict(list)
            others: list[Tensor] = []
            for weight in group["params"]:
                if weight.grad is not None:
                    is_matrix = getattr(weight, "param_group", None) == MATRIX
                    (matrices[weight.shape] if is_matrix else others).append(weight)
            decaying = [weight for weight in group["params"] if weight.grad is not None and weight.ndim > 1]
            for_each("mul_", decaying, 1 - group["lr"] * group["weight_decay"])
            for alike in matrices.values():
                self._muon_step(alike, group["lr"])
            self._adam_step(others, group)

    def _muon_step(self, weights: list[Any], lr: float) -> None:
        gradients, momenta = [weight.grad for weight in weights], self._kept("momentum", weights)
        for_each("lerp_", momenta, gradients, 1 - _MOMENTUM)
        updates = orthogonalized(torch.stack(for_each("lerp", gradients, momenta, _MOMENTUM)))
        # Scaled to the size of an Adam step (Liu et al. 2025), so that one rate serves both.
        for_each("add_", weights, updates.unbind(), alpha=-lr * 0.2 * max(weights[0].shape) ** 0.5)

    def _adam_step(self, weights: list[Any], group: dict[str, Any]) -> None:
        moments = self._kept("exp_avg", weights), self._kept("exp_avg_sq", weights)
        adamw(
            weights,
            [weight.grad for weight in weights],
            *moments,
            [],
            self._kept("step", weights, scalar=True),
            fused=True,
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            eps=group["eps"],
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )

    def _kept(self, name: str, weights: list[Tensor], scalar: bool = False) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = weight.new_zeros(() if scalar else weight.shape)
        return [self.state[weight][name] for weight in weights]


def orthogonalized(matrices: Tensor) -> Tensor:
    """[N, R, C] matrices, each with its singular values brought near 1."""
    tall = matrices.size(1) > matrices.size(2)
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    halved = x.bfloat16()
    x = halved if x.is_cuda or suits_onednn(halved) else x
    x = x.mT if tall else x
    linear, cubic, quintic = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return (x.mT if tall else x).to(matrices.dtype, memory_format=torch.contiguous_format)
