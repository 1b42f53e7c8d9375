"""Mends to a loaded fairseq. They apply once the plugin is registered, and edit no installed file."""

import functools
import logging
import warnings
from collections.abc import Callable
from typing import Any

import torch
from fairseq.data import data_utils
from fairseq.data.iterators import EpochBatchIterator
from fairseq.models import distributed_fairseq_model
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer

from fairseq_amr.parallel import worker_context
from fairseq_amr.patching import replaced

_DEAD_ENCODER_WEIGHTS = [
    f"{layer}_{kind}" for layer in ("in_proj", "out_proj", "fc1", "fc2") for kind in ("weight", "bias")
]


def apply(before_optimizer: Callable[[Any, str], None], generator_for: Callable[[list[Any], Any], Any]) -> None:
    _remove_dead_encoder_weights()
    _show_the_model_before_its_optimizer(before_optimizer)
    _choose_generators(generator_for)
    _allow_torchs_ddp_on_cpus()
    _recognize_named_validation_sets()
    _fork_data_loaders()
    _quieten_libraries()


def _remove_dead_encoder_weights() -> None:
    """0.12.2 copies each encoder layer's weights for its fast path, and unused weights break torch's DDP."""
    layer = TransformerEncoderLayerBase
    if "_load_from_state_dict" not in vars(layer):
        return
    stock_init = layer.__init__

    @functools.wraps(stock_init)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        stock_init(self, *args, **kwargs)
        for name in _DEAD_ENCODER_WEIGHTS:
            delattr(self, name)

    def load(self: Any, state: dict[str, Any], prefix: str, *args: Any) -> None:
        for name in _DEAD_ENCODER_WEIGHTS:
            state.pop(prefix + name, None)
        torch.nn.Module._load_from_state_dict(self, state, prefix, *args)

    layer.__init__ = init
    layer._load_from_state_dict = load


def _show_the_model_before_its_optimizer(show: Callable[[Any, str], None]) -> None:
    stock_build = Trainer._build_optimizer

    def build_optimizer(self: Any) -> None:
        show(self.model, self.cfg.optimizer._name)
        stock_build(self)

    Trainer._build_optimizer = build_optimizer


def _choose_generators(generator_for: Callable[[list[Any], Any], Any]) -> None:
    """Under any task: a text-only model also runs under fairseq's own `translation`."""
    stock_build = FairseqTask.build_generator

    @functools.wraps(stock_build)
    def build_generator(self: Any, models: Any, args: Any, seq_gen_cls: Any = None, *rest: Any, **named: Any) -> Any:
        return stock_build(self, models, args, seq_gen_cls or generator_for(models, args), *rest, **named)

    FairseqTask.build_generator = build_generator


def _allow_torchs_ddp_on_cpus() -> None:
    """fairseq always names a GPU to it."""
    stock = distributed_fairseq_model.DistributedDataParallel

    class DistributedDataParallel(stock):  # type: ignore[misc, valid-type]
        def __init__(self, module: Any, **options: Any) -> None:
            no_gpu = {"device_ids": None, "output_device": None} if next(module.parameters()).is_cpu else {}
            super().__init__(module, **options | no_gpu)

    distributed_fairseq_model.DistributedDataParallel = DistributedDataParallel


def _recognize_named_validation_sets() -> None:
    """fairseq compares --valid-subset with file names, and so calls `valid1` unused when it is named."""
    stock_find = data_utils._find_extra_valid_paths
    data_utils._find_extra_valid_paths = lambda data: {name.split(".")[0] for name in stock_find(data)}


def _fork_data_loaders() -> None:
    stock = EpochBatchIterator._get_iterator_for_epoch

    @functools.wraps(stock)
    def iterator_for_epoch(self: Any, *args: Any, **kwargs: Any) -> Any:
        context = worker_context() if self.num_workers else None
        loader = functools.partial(torch.utils.data.DataLoader, multiprocessing_context=context)
        with replaced(torch.utils.data, "DataLoader", loader):
            return stock(self, *args, **kwargs)

    EpochBatchIterator._get_iterator_for_epoch = iterator_for_epoch


def _quieten_libraries() -> None:
    # fairseq's scorer tokenizes first, and sacreBLEU then tells the user to detokenize.
    logging.getLogger("sacrebleu").setLevel(logging.ERROR)
    for message in (
        r"(?s).*version_base parameter",
        r".*hydra\.experimental",
        r"(?s).*strict flag in the compose API",
        r"(?s).*is validated against ConfigStore schema",
        r"(?s).*Usage of deprecated keyword in package header",
        r".*torch\.cuda\.amp\.autocast",
        r".*'pin_memory' argument is set as true",
    ):
        warnings.filterwarnings("ignore", message=message)
