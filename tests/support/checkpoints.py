"""Tiny Hugging Face checkpoints with random weights, one for each family."""

import string

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

WIDTH = 32
N_LAYERS = 2
MAX_WINDOW = 64
WORDS = """the a is in and very big new york city cats dogs eat chase fish likes visit green bread
won isn cannot meal more words then see one line two old price hello""".split()  # noqa: SIM905
CHARS = string.ascii_letters + string.digits + string.punctuation + "中文"
TOKENIZERS = {
    "bert": "wordpiece",
    "roberta": "byte_bpe",
    "xlm-roberta": "unigram",
    "camembert": "unigram",
    "albert": "unigram",
    "distilbert": "wordpiece",
    "electra": "wordpiece",
    "mpnet": "byte_bpe",
    "modernbert": "byte_bpe",
}
OTHER_TOKENIZERS = {"deberta-v2": "unigram", "convbert": "wordpiece"}
"""Families that run through `transformers`."""
SETTINGS = {
    "albert": {"embedding_size": 16},
    "electra": {"embedding_size": 16},
    "convbert": {"embedding_size": 16},
    "distilbert": {"hidden_dim": 2 * WIDTH},
    "modernbert": {
        "local_attention": 4,
        **{f"{role}_token_id": i for role, i in {"bos": 0, "cls": 0, "pad": 1, "eos": 2}.items()},
        "sep_token_id": 2,
    },
    "deberta-v2": {  # As DeBERTa-v3 has them.
        "relative_attention": True,
        "position_biased_input": False,
        "pos_att_type": ["p2c", "c2p"],
        "position_buckets": 16,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
    },
    **dict.fromkeys(
        ["roberta", "xlm-roberta", "camembert", "mpnet"],
        {"max_position_embeddings": MAX_WINDOW + 2},
    ),
}


def wordpiece():
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = dict.fromkeys([*specials, *CHARS, *(f"##{char}" for char in CHARS), *WORDS])
    tokenizer = Tokenizer(models.WordPiece({p: i for i, p in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(specials)
    return tokenizer


def byte_bpe():
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    words = [*(f"Ġ{word}" for word in WORDS), "Won", "isn", "!!", "'t"]
    merges = list(dict.fromkeys((w[:i], w[i]) for w in words for i in range(1, len(w))))
    pieces = [*specials, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({p: i for i, p in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.add_special_tokens(specials)
    return tokenizer


def unigram():
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    pieces = dict.fromkeys(["▁", *CHARS, *(f"▁{word}" for word in WORDS), "▁Won", "!!", "中文"])
    vocab = [*((piece, 0.0) for piece in specials), *((piece, -5.0) for piece in pieces)]
    tokenizer = Tokenizer(models.Unigram(vocab, unk_id=3))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Nmt(), normalizers.NFKC()])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.add_special_tokens(specials)
    return tokenizer


def make_tokenizer(family):
    return globals()[(TOKENIZERS | OTHER_TOKENIZERS).get(family, "byte_bpe")]()


def make_model(family, seed=0, auto=transformers.AutoModel, **overrides):
    settings = {
        "vocab_size": make_tokenizer(family).get_vocab_size(),
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": N_LAYERS,
        "num_attention_heads": 4,
        "max_position_embeddings": MAX_WINDOW,
        **SETTINGS.get(family, {}),
    }
    torch.manual_seed(seed)
    model = auto.from_config(transformers.AutoConfig.for_model(family, **settings | overrides))
    for parameter in model.parameters():  # So that no bias is 0 and no norm is the identity.
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


def write_checkpoint(folder, family, seed=0, **overrides):
    make_model(family, seed, **overrides).save_pretrained(folder)
    return write_tokenizer(folder, family)


def write_tokenizer(folder, family):
    make_tokenizer(family).save(str(folder / "tokenizer.json"))
    if family not in ("bert", "distilbert", "electra", "roberta"):
        # The family's own tokenizer class would want other special pieces, or another vocabulary.
        (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "TokenizersBackend"}')
    return str(folder)
