import argparse
import copy
import functools
import random
from unittest import mock

import pytest
import torch
from corpora import random_amr
from toy_models import DICTIONARY, VARIANTS, batch, build, examples

from fairseq_amr.graphs.amr import parse_penman
from fairseq_amr.search.generator import Generator
from fairseq_amr.speed import frozen

from fairseq.sequence_generator import SequenceGenerator  # isort: skip
from fairseq.sequence_scorer import SequenceScorer  # isort: skip
from fairseq.tasks import FairseqTask  # isort: skip


@functools.cache
def _half_trained(variant, seed):
    model, sample = build(variant, seed), batch(examples(12))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(30):
        optimizer.zero_grad()
        logits = model(**sample["net_input"])[0]
        torch.nn.functional.cross_entropy(logits.mT, sample["target"], ignore_index=DICTIONARY.pad()).backward()
        optimizer.step()
    return model


def talkative(variant, seed=0):
    """A model whose sentences end at many different steps. A random one repeats a word for ever."""
    return copy.deepcopy(_half_trained(variant, seed))


def search(kind, models, items, **options):
    return kind(models, DICTIONARY, **{"beam_size": 3, "max_len_b": 40, **options}).generate(models, batch(items))


def assert_same(found, expected):
    for key in ("tokens", "score", "positional_scores"):
        ours, theirs = ([[each[key] for each in beam] for beam in side] for side in (found, expected))
        torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-4, check_dtype=False)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", [Generator, SequenceGenerator])
def test_beam_scores_equal_reference_scores(variant, kind):
    model, items = talkative(variant), examples(12)
    found = search(kind, [model], items)
    assert len({max(len(each["tokens"]) for each in beam) for beam in found}) > 2
    for rank in range(3):
        for item, beam in zip(items, found, strict=True):
            item.target = beam[rank]["tokens"]
        scored = SequenceScorer(DICTIONARY).generate([model], batch(items))
        assert_same([beam[rank : rank + 1] for beam in found], scored)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beam_size": 1},
        {"beam_size": 8, "len_penalty": 0.5},
        {"normalize_scores": False, "min_len": 4},
        {"temperature": 0.7, "unk_penalty": 2.0, "max_len_b": 5},
    ],
)
@pytest.mark.parametrize("variants", [["mha-both"], ["text", "direct-graph"]])
def test_both_search_loops_agree_and_never_score_below_fairseqs(variants, options):
    models, items = [talkative(variant) for variant in variants], examples(12, seed=3)
    found = search(Generator, models, items, **options)
    # No output is long enough for this ban to act, but it takes fairseq's loop.
    assert_same(found, search(Generator, models, items, **options, no_repeat_ngram_size=45))
    for ours, stock in zip(found, search(SequenceGenerator, models, items, **options), strict=True):
        assert all(one["score"] >= other["score"] - 2e-4 for one, other in zip(ours, stock, strict=True))
        assert options.get("beam_size") != 1 or ours[0]["tokens"].equal(stock[0]["tokens"])


class OneAnswer(torch.nn.Module):
    """An output layer that is sure of a long sentence, and whose second choice is always to end."""

    def __init__(self, sentence):
        super().__init__()
        self.sentence, self.steps = sentence, iter(range(1000))

    def forward(self, features):
        logits = torch.zeros(len(features), len(DICTIONARY))
        logits[:, DICTIONARY.eos()] = 4
        logits[:, [*self.sentence, DICTIONARY.eos()][min(next(self.steps), len(self.sentence))]] = 9
        return logits


@pytest.mark.parametrize("options", [{}, {"no_repeat_ngram_size": 3}], ids=["our loop", "fairseq's loop"])
@pytest.mark.parametrize("accelerated", [True, False])
def test_poor_hypotheses_that_end_early_do_not_end_the_search(options, accelerated):
    model, sentence = build("text", accelerated=accelerated), list(range(10, 30))
    model.decoder.output_projection = OneAnswer(sentence)
    found = search(Generator, [model], examples(3), beam_size=5, **options)
    assert [beam[0]["tokens"].tolist()[:-1] for beam in found] == [sentence] * 3


def test_fairseqs_own_task_searches_our_models_in_our_way():
    task = FairseqTask(None)
    with mock.patch.object(FairseqTask, "target_dictionary", DICTIONARY):
        assert type(task.build_generator([build("text")], argparse.Namespace())) is Generator


@pytest.mark.parametrize("options", [{}, {"no_repeat_ngram_size": 30}])
def test_each_sentence_has_its_own_length_limit(options, caplog):
    model, items = build("mha-both"), examples(6)
    model.decoder.output_projection.bias.data[2] = -50
    found = search(Generator, [model], items, max_len_a=2, max_len_b=3, **options)
    assert [len(beam[0]["tokens"]) - 1 for beam in found] == [2 * len(item.source) + 3 for item in items]
    assert "6 translation(s) reached the output length limit" in caplog.text


def test_a_huge_graph_is_decoded_apart_with_the_same_result():
    model, items = talkative("mha-both"), examples(12)
    items[5].graph = parse_penman(random_amr(random.Random(0), 700))
    assert_same(search(Generator, [model], items), [search(Generator, [model], [item])[0] for item in items])


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_cpu_decodes_a_few_sentences_in_fp32_and_keeps_both_copies(precision):
    model, few, many = talkative("mha-both"), examples(2), examples(24)
    exact = search(Generator, [model], few)
    generator = Generator([model], DICTIONARY, precision=precision, beam_size=3, max_len_b=40)
    with mock.patch.object(frozen, "freeze", wraps=frozen.freeze) as made:
        for _ in range(2):
            generator.generate([model], batch(many))
            assert_same(generator.generate([model], batch(few)), exact)
    assert [call.args[1] for call in made.call_args_list] == [precision]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize("change", ["training", "load"])
def test_decoding_follows_changed_weights(precision, change):
    model, other, items = talkative("mha-both"), talkative("mha-both", seed=1), examples(24)
    generator = Generator([model], DICTIONARY, precision=precision, beam_size=3, max_len_b=40)
    generator.generate([model], batch(items))
    if change == "load":
        model.load_state_dict(copy.deepcopy(other.state_dict()))
    else:
        model.train()
        for weight, new in zip(model.parameters(), other.parameters(), strict=True):
            weight.data.copy_(new)
        model.eval()
    assert_same(generator.generate([model], batch(items)), search(Generator, [other], items, precision=precision))
