"""Tiny parsers, trained here and saved in their libraries' own folder formats."""

import json

# What the amrlib model learns to write. The last is not a graph.
AMR_LESSONS = {
    "dog sleeps": "( sleep-01 :ARG0 ( dog ) )",
    "cat sleeps": "( sleep-01 :ARG0 ( cat ) )",
    "dog sees cat": "( see-01 :ARG0 ( dog ) :ARG1 ( cat ) )",
    "gibberish": ":ARG0 :ARG0",
}


def build_amrlib_model(folder):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import BartConfig, BartForConditionalGeneration, PreTrainedTokenizerFast

    words = ["<s>", "<pad>", "</s>", "<unk>", *sorted(set(" ".join([*AMR_LESSONS, *AMR_LESSONS.values()]).split()))]
    splitter = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    splitter.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    splitter.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=splitter, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    )
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
    }
    settings = {"parse_amr": {"model_name_or_path": str(folder), "max_in_len": 8, "max_out_len": 16}}
    torch.manual_seed(0)
    config = BartConfig(vocab_size=len(words), d_model=32, dropout=0.0, task_specific_params=settings, **sizes)
    model = BartForConditionalGeneration(config)
    teach(model, tokenizer, list(AMR_LESSONS), list(AMR_LESSONS.values()), 200)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    write_amrlib_meta(folder, beams=1)


def teach(model, tokenizer, sources, targets, updates):
    import torch

    inputs, labels = (tokenizer(lines, padding=True, return_tensors="pt") for lines in (sources, targets))
    wanted = labels.input_ids.masked_fill(labels.attention_mask == 0, -100)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for _ in range(updates):
        optimizer.zero_grad()
        model(inputs.input_ids, inputs.attention_mask, labels=wanted).loss.backward()
        optimizer.step()


def write_amrlib_meta(folder, beams):
    meta = {"inference_module": ".parse_xfm.inference", "inference_class": "Inference", "kwargs": {"num_beams": beams}}
    (folder / "amrlib_meta.json").write_text(json.dumps({**meta, "model_fn": "model.safetensors"}))


def build_spacy_model(folder):
    import spacy
    from spacy.training import Example

    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("en")
    nlp.add_pipe("parser", config={"min_action_freq": 1})
    lessons = {
        "dog sleeps.": {"heads": [1, 1, 1], "deps": ["nsubj", "ROOT", "punct"]},
        "dog sees cat": {"heads": [1, 1, 1], "deps": ["nsubj", "ROOT", "obj"]},
        "cat naps. dog naps": {"heads": [1, 1, 1, 4, 4], "deps": ["nsubj", "ROOT", "punct", "nsubj", "ROOT"]},
    }
    examples = [Example.from_dict(nlp.make_doc(text), tree) for text, tree in lessons.items()]
    optimizer = nlp.initialize(lambda: examples)
    for _ in range(40):
        nlp.update(examples, sgd=optimizer)
    nlp.to_disk(folder)
