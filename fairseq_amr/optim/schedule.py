"""A learning rate that warms up, holds, and falls to zero as training ends."""

from dataclasses import dataclass
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II

from fairseq_amr.errors import UserError
from fairseq_amr.models.habits import flag

_FALLING_SHARE = 0.7


def share_done(epoch: int, updates: int, max_epoch: int, max_update: int) -> float:
    """Of a training that ends at whichever limit comes first. 0 is no limit."""
    return max(done / limit if limit else 0 for done, limit in [(epoch - 0.5, max_epoch), (updates, max_update)])


@dataclass
class TrapezoidConfig(FairseqDataclass):
    warmup_updates: int = flag(100, "updates over which the rate rises from zero")
    lr: list[float] = II("optimization.lr")
    max_epoch: int = II("optimization.max_epoch")
    max_update: int = II("optimization.max_update")


@register_lr_scheduler("trapezoid", dataclass=TrapezoidConfig)
class Trapezoid(FairseqLRScheduler):
    """fairseq's own decays need the number of updates, which a user who sets --max-epoch does not know."""

    def __init__(self, cfg: TrapezoidConfig, optimizer: Any) -> None:
        super().__init__(cfg, optimizer)
        if not (cfg.max_epoch or cfg.max_update):
            raise UserError("--lr-scheduler trapezoid needs --max-epoch or --max-update, where its rate reaches zero.")
        self._peak, self._warmup = cfg.lr[0], cfg.warmup_updates
        self._max_epoch, self._max_update = cfg.max_epoch, cfg.max_update
        self._epoch, self._updates = 1, 0

    def step_begin_epoch(self, epoch: int) -> float:
        self._epoch = epoch
        return self.step_update(self._updates)

    def step_update(self, num_updates: int) -> float:
        self._updates = num_updates
        left = 1 - share_done(self._epoch, num_updates, self._max_epoch, self._max_update)
        rising = (num_updates + 1) / max(self._warmup, 1)
        self.optimizer.set_lr(self._peak * max(0, min(rising, 1, left / _FALLING_SHARE)))
        return self.optimizer.get_lr()
