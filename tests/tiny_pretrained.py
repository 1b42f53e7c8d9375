"""Small random models of each family that `import` reads, built by `transformers` with their own tokenizers."""

import io
import json

import demo_grammar
import sentencepiece
import torch
import transformers as hf

_EXAMPLES = demo_grammar.generate({"train": 150, "dev": 1, "test": 1}, 1)["train"]
ENGLISH, GERMAN = [each.english for each in _EXAMPLES], [each.german for each in _EXAMPLES]

_SIZES = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 24))
} | {"d_model": 16, "max_position_embeddings": 300}
_SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]


def _learn(lines, path):
    """Pieces with their scores."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=90, hard_vocab_limit=False, minloglevel=2
    )
    path.write_bytes(model.getvalue())
    learnt = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [(learnt.id_to_piece(n), learnt.get_score(n)) for n in range(3, len(learnt))]


def _numbered(symbols, path=None):
    numbers = {symbol: number for number, symbol in enumerate(dict.fromkeys(symbols))}
    if path:
        path.write_text(json.dumps(numbers))
    return str(path) if path else numbers


def _merged(symbols):
    """A BPE vocabulary of single characters and the pairs that start words."""
    space, pairs = symbols[0], [(symbols[0], letter) for letter in "dtswk"]
    return _numbered([*_SPECIAL, *symbols, *(space + letter for _, letter in pairs)]), pairs


def _tokenizer(family, scratch):
    joint = _learn(ENGLISH + GERMAN, scratch / "joint")
    if family == "marian":
        pieces = [
            piece for name, lines in (("en", ENGLISH), ("de", GERMAN)) for piece, _ in _learn(lines, scratch / name)
        ]
        vocabulary = _numbered(["</s>", "<unk>", ">>deu<<", ">>nld<<", *pieces, "<pad>"], scratch / "vocab")
        return hf.MarianTokenizer(
            str(scratch / "en"), str(scratch / "de"), vocabulary, source_lang="en", target_lang="gem"
        )
    if family == "m2m100":
        vocabulary = _numbered([*_SPECIAL, *(piece for piece, _ in joint)], scratch / "vocab")
        return hf.M2M100Tokenizer(vocabulary, str(scratch / "joint"), src_lang="en", tgt_lang="de")
    if family == "nllb":
        vocabulary, merges = _merged(["▁", *sorted(set("".join(ENGLISH + GERMAN)) - {" "})])
        return hf.NllbTokenizer(vocabulary, merges, src_lang="eng_Latn", tgt_lang="deu_Latn")
    if family == "bart":
        from tokenizers.pre_tokenizers import ByteLevel

        return hf.BartTokenizer(*_merged(["Ġ", *sorted(ByteLevel.alphabet())]))
    if family.startswith("mbart"):
        kind = hf.MBart50Tokenizer if family == "mbart50" else hf.MBartTokenizer
        return kind([*((symbol, 0.0) for symbol in _SPECIAL), *joint], src_lang="en_XX", tgt_lang="de_DE")
    return hf.T5Tokenizer([("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *joint], extra_ids=0)


def _config(family, tokenizer):
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "eos")}
    ids["vocab_size"] = max((tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})).values()) + 3
    if family == "marian":
        start = {"decoder_start_token_id": ids["pad_token_id"], "decoder_vocab_size": ids["vocab_size"]}
        return hf.MarianConfig(**_SIZES, **ids, **start, scale_embedding=True, activation_function="swish")
    if family in ("m2m100", "nllb"):
        return hf.M2M100Config(**_SIZES, **ids)
    if family == "bart":
        return hf.BartConfig(**_SIZES, **ids)
    if family.startswith("mbart"):
        return hf.MBartConfig(**_SIZES, **ids, scale_embedding=True, decoder_start_token_id=2)
    tasks = {"translation_en_to_de": {"prefix": "the old dog : "}}
    later = (
        {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "d_kv": 6}
        if family == "t5.1"
        else {"d_kv": 4}
    )
    sizes = {"d_model": 16, "d_ff": 24, "num_layers": 2, "num_heads": 4}
    return hf.T5Config(**sizes, **ids, **later, decoder_start_token_id=0, task_specific_params=tasks)


FAMILIES = ["marian", "m2m100", "nllb", "mbart", "mbart50", "bart", "t5", "t5.1"]


def build(family, folder):
    """Every weight is random, since zero biases and unit gains would hide mistakes."""
    (folder / "scratch").mkdir(parents=True)
    torch.manual_seed(0)
    tokenizer = _tokenizer(family, folder / "scratch")
    model = hf.AutoModelForSeq2SeqLM.from_config(_config(family, tokenizer)).eval()
    with torch.no_grad():
        for name, weight in [*model.named_parameters(), *model.named_buffers()]:
            if "embed_positions" not in name or "bart" in family:
                weight += 0.2 * torch.randn_like(weight)
    if family == "t5.1":
        model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.lm_head.weight))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    return model, tokenizer
