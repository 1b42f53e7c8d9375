"""Records what a decoder stack does to a step's rows, by running the stack's own code on stand-ins for them."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_amr.modules.cache import Keys
from fairseq_amr.modules.decoder import DecoderStack
from fairseq_amr.speed import private
from fairseq_amr.speed.cpu import program
from fairseq_amr.speed.cpu.products import Panels, large_tensor, padded

_ACTIVATIONS: dict[Any, int] = {
    nn.functional.relu: program.RELU,
    nn.functional.gelu: program.GELU,
    nn.functional.silu: program.SWISH,
    torch.tanh: program.TANH,
}


class Rows:
    """Stands in for a [rows, width] tensor. It is the result of its instruction."""

    is_cpu = True

    def __init__(self, made: list[Rows], width: int, kind: int = -1, *inputs: Rows, **details: Any) -> None:
        self.made, self.width, self.kind, self.inputs = made, width, kind, inputs
        self.settings, self.epsilon, self.kept = details.get("settings", ()), details.get("epsilon", 0), details
        made.append(self)

    def __add__(self, other: Rows) -> Rows:
        return Rows(self.made, self.width, program.ADD, self, other)

    def __mul__(self, other: Rows) -> Rows:
        return Rows(self.made, self.width, program.MULTIPLY, self, other)

    def multiplied(self, panels: Panels, relu: bool) -> Rows:
        kind = program.RECTIFIED_LINEAR if relu else program.LINEAR
        return Rows(self.made, panels.outputs, kind, self, settings=panels.layer, panels=panels)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Rows:
        x, named = args[0], kwargs or {}
        if function in _ACTIVATIONS:
            kind = program.TANH_GELU if named.get("approximate") == "tanh" else _ACTIVATIONS[function]
            return Rows(x.made, x.width, kind, x)
        kind = {nn.functional.layer_norm: program.LAYER_NORM, nn.functional.rms_norm: program.RMS_NORM}[function]
        weight = named["weight"].contiguous()
        bias = torch.zeros_like(weight) if named.get("bias") is None else named["bias"].contiguous()
        addresses = weight.data_ptr(), bias.data_ptr()
        return Rows(x.made, x.width, kind, x, settings=addresses, epsilon=named["eps"], tensors=(weight, bias))


class RecordedStack(DecoderStack):
    """A frozen stack whose step is one call."""

    def record(self, halves_keys: bool) -> None:
        self._key_type = np.uint16 if halves_keys else np.float32

        def attended(number: int, _: object, projected: Rows) -> Rows:
            return Rows(projected.made, self.shape.inner, program.ATTEND, projected, settings=(number,))

        layers = len(self.layers)
        self._made: list[Rows] = []  # it also keeps alive what the instructions point to
        attentions: Any = [(partial(attended, layer), partial(attended, layers + layer)) for layer in range(layers)]
        self(Rows(self._made, self.shape.width), attentions)
        self._program, self._width = _assembled(self._made)
        self._lanes = (self._key_type(0),) * (self.shape.inner // self.shape.heads)
        self._hook_tables = [table for module in self.modules() for table in private.hook_tables(module)]

    def new_table(self, like: Tensor, rows: int) -> Tensor:
        table = large_tensor((rows, 2 * self.shape.inner), self._key_type)
        return table if table.is_floating_point() else table.view(torch.bfloat16)

    def step(self, embedded: Tensor, history: Keys, memory: Keys) -> Tensor:
        if any(self._hook_tables):  # --print-alignment adds one for a while
            return super().step(embedded, history, memory)
        if embedded.shape != (history.view.index.size(0), self.shape.width) or embedded.dtype != torch.float32:
            raise RuntimeError(f"A step needs a float32 row for each hypothesis, not {tuple(embedded.shape)}.")
        x = embedded.contiguous().numpy()
        y, described = np.empty_like(x), []
        for keys in (history, memory):
            index, lengths = keys.view.index, keys.view.lengths
            shared = keys.newest, index.data_ptr(), index.size(1), lengths.data_ptr(), keys.bias.data_ptr()
            described += [(table.data_ptr(), *shared) for table in keys.tables]
        program.run(self._program, self._width, np.array(described), self._lanes, x, y)
        return torch.from_numpy(y)


def _assembled(made: list[Rows]) -> tuple[Any, int]:
    """The instructions, and the workspace's width. Columns are used again once their last reader has run."""
    last_reader = {read: rows for rows in made for read in rows.inputs}
    columns, end = {made[0]: 0}, padded(made[0].width)
    free: dict[int, list[int]] = {}
    instructions = []
    for rows in made[1:]:
        if waiting := free.setdefault(padded(rows.width), []):
            columns[rows] = waiting.pop()
        else:
            columns[rows], end = end, end + padded(rows.width)
        places = columns[rows.inputs[0]], columns[rows.inputs[-1]], columns[rows]
        instructions.append((rows.kind, *places, rows.width, (*rows.settings, *[0] * 5)[:5], rows.epsilon))
        for read in set(rows.inputs):
            if last_reader[read] is rows:
                free.setdefault(padded(read.width), []).append(columns[read])
    # Rows that lay a multiple of the page size apart would fight for the same few cache lines.
    return np.array(instructions, program.INSTRUCTION), end + 16
