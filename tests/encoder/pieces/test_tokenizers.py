"""The pieces are those of `transformers.AutoTokenizer`, or the checkpoint is refused."""

import io
import json
import random
import shutil
import sys
from collections import Counter
from functools import cache
from inspect import signature
from pathlib import Path

import pytest
import sentencepiece
import transformers
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from spacy_listeners import ListenersError, replace_listeners

from ...support.checkpoints import CHARS, WORDS, byte_bpe, wordpiece
from ...support.commands import run
from ...support.observing import pieces_of, same, vectors
from ...support.parity import HARD_TEXTS as TEXTS
from ...support.parity import REAL, explicit, our_ids, their_ids
from ...support.pipelines import build
from ...support.steps import reload

MARKERS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "[CLS]", "[SEP]", "[UNK]", "[PAD]", "[MASK]"]


def write_json(folder, name, data):
    (folder / name).write_text(json.dumps(data))


@pytest.fixture
def folder(bert, tmp_path):
    return Path(shutil.copytree(bert, tmp_path / "checkpoint"))


@pytest.fixture
def without_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)


@cache
def sentencepiece_model():
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*WORDS, *WORDS, *CHARS]),
        model_writer=written,
        vocab_size=130,
        hard_vocab_limit=False,
        normalization_rule_name="nfkc",
        num_threads=1,
        minloglevel=2,
    )
    return written.getvalue()


def random_tokenizer(rng, kind):
    """A tokenizer whose own steps often contradict those of the class that will read it."""
    if kind == "WordPiece":
        pieces = dict.fromkeys([*MARKERS, *sorted(wordpiece().get_vocab()), "Bill", "é", "##é"])
        model = models.WordPiece(
            {piece: i for i, piece in enumerate(pieces)},
            unk_token="[UNK]",
            max_input_chars_per_word=rng.choice([100, 200]),
        )
        tokenizer = Tokenizer(model)
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=rng.random() < 0.5)
        steps = [pre_tokenizers.BertPreTokenizer(), pre_tokenizers.WhitespaceSplit()]
    elif kind == "BPE":
        tokenizer = Tokenizer(byte_bpe().model)
        tokenizer.normalizer = rng.choice([normalizers.NFC(), normalizers.Lowercase()])
        steps = [pre_tokenizers.ByteLevel(add_prefix_space=each) for each in (False, True)]
    else:
        pieces = ["▁", *CHARS, *(f"▁{word}" for word in WORDS)]
        vocab = [*((piece, -99.0) for piece in MARKERS), *((piece, -5.0) for piece in pieces)]
        tokenizer = Tokenizer(models.Unigram(vocab, unk_id=3))
        tokenizer.normalizer = normalizers.NFKC()
        if rng.random() < 0.3:
            table = ModelProto.FromString(sentencepiece_model()).normalizer_spec
            both = [normalizers.Lowercase(), normalizers.Precompiled(table.precompiled_charsmap)]
            tokenizer.normalizer = rng.choice([both[1], normalizers.Sequence(both)])
        steps = [pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = rng.choice(steps)
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.add_special_tokens(MARKERS[:5])
    if rng.random() < 0.3:
        tokenizer.add_tokens(["covid"])
    if rng.random() < 0.2:
        tokenizer.enable_truncation(6)
    return tokenizer


FAMILIES_AND_CLASSES = {
    "WordPiece": (
        ["bert", "distilbert", "electra", "mpnet"],
        ["Bert", "DistilBert", "Electra", "MPNet", "Funnel"],
    ),
    "BPE": (["roberta", "modernbert"], ["Roberta", "Herbert", "Bart"]),
    "Unigram": (["xlm-roberta", "camembert", "albert"], ["XLMRoberta", "Camembert", "Albert"]),
}
OPTIONS = {
    "WordPiece": ["do_lower_case", "strip_accents", "tokenize_chinese_chars"],
    "BPE": ["add_prefix_space", "trim_offsets"],
    "Unigram": ["add_prefix_space", "do_lower_case", "keep_accents"],
}


def write_random_folder(folder, rng):
    """Write a random combination of files and settings. Returns `tokenizer_settings` for it."""

    def some(choices, share):
        return {key: rng.choice(values) for key, values in choices.items() if rng.random() < share}

    def flagged(piece, **more):
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], [False, True])
        return {"content": piece, **some(flags, 0.6), **more}

    kind = rng.choice(list(OPTIONS))
    tokenizer = random_tokenizer(rng, kind)
    whole = rng.random() < (0.9 if kind == "Unigram" else 0.6)
    if whole:
        tokenizer.save(str(folder / "tokenizer.json"))
    if kind != "Unigram" and (not whole or rng.random() < 0.5):
        tokenizer.model.save(str(folder))
    elif not whole:
        for name in ("sentencepiece.bpe.model", "spiece.model"):
            (folder / name).write_bytes(sentencepiece_model())

    families, names = FAMILIES_AND_CLASSES[kind]
    classes = [f"{n}Tokenizer{fast}" for n in [*names, "PreTrained"] for fast in ("", "Fast")]
    family = rng.choice(families if rng.random() < 0.85 else ["bert", "roberta", "convbert"])
    model = {"model_type": family, "vocab_size": 1000, **some({"tokenizer_class": classes}, 0.2)}
    write_json(folder, "config.json", model)

    size = tokenizer.get_vocab_size()
    options = dict.fromkeys(OPTIONS[kind], [False, True])
    roles = {
        **dict.fromkeys(["cls_token", "bos_token"], ["<s>", "<pad>"]),
        **dict.fromkeys(["sep_token", "eos_token"], ["</s>", "<mask>"]),
        "unk_token": ["<unk>", flagged("<unk>", __type="AddedToken")],
        "ent_token": ["<ent>"],
        "additional_special_tokens": [["[E1]"], ["<ent>", "[E1]"]],
    }
    rare = {
        "add_bos_token": [True],
        "do_basic_tokenize": [False],
        "never_split": [["won't"], None],
        "split_special_tokens": [True],
        "extra_special_tokens": [["[E1]"], {"ent_token": "<ent>"}, {}],
        "unheard_of": [True],
    }
    added = {size: flagged("Zika"), size + 1: flagged("[E1]", special=rng.random() < 0.5)}
    if rng.random() < 0.85:
        stated = some({"tokenizer_class": classes, **options}, 0.5) | some(roles | rare, 0.1)
        write_json(
            folder, "tokenizer_config.json", stated | some({"added_tokens_decoder": [added]}, 0.3)
        )
    if rng.random() < 0.4:
        roles["unk_token"] = ["<unk>", flagged("<unk>")]
        write_json(folder, "special_tokens_map.json", some(roles, 0.3))
    if rng.random() < 0.4:
        write_json(folder, "added_tokens.json", {"[E1]": size + 1, "<ent>": size, "xcov": size + 2})
    return some(options, 0.08)


def may_be_inferred(folder, settings):
    """Whether `AutoTokenizer` has only its defaults for the casing, or for all options."""
    path = folder / "tokenizer_config.json"
    stated = {*settings, *(json.loads(path.read_bytes()) if path.exists() else ())}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **settings)
    lowercases = tokenizer("A").input_ids == tokenizer("a").input_ids
    options = stated & set(signature(type(tokenizer)).parameters) & set(sum(OPTIONS.values(), []))
    has_file = (folder / "tokenizer.json").exists()
    return (lowercases and "do_lower_case" not in stated) or (has_file and not options)


@pytest.mark.parametrize(
    "seeds", [range(120), pytest.param(range(120, 600), marks=pytest.mark.slow)], ids=str
)
def test_any_combination_gives_the_same_pieces_or_a_refusal(tmp_path, monkeypatch, seeds):
    outcomes = Counter()
    for seed in seeds:
        folder = tmp_path / str(seed)
        folder.mkdir()
        settings = write_random_folder(folder, random.Random(seed))
        try:
            found = our_ids(folder, settings)
        except ListenersError:
            outcomes["refused"] += 1
            continue
        if found != their_ids(folder, settings):
            assert may_be_inferred(folder, settings), folder
            outcomes["inferred"] += 1
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "transformers", None)
            try:
                assert our_ids(folder, settings) == found
                outcomes["without the extra"] += 1
            except ListenersError as error:
                assert "`transformers` extra" in str(error)
    assert outcomes["without the extra"] > len(seeds) / 2 and outcomes["refused"] < len(seeds) / 4
    assert outcomes["inferred"] < len(seeds) / 3


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        *REAL,
        "google-bert/bert-base-cased",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_real_checkpoints_need_no_extra(name, monkeypatch):
    expected = their_ids(name)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert our_ids(name) == expected


@pytest.mark.parametrize(
    ("family", "setting"),
    [("bert", {"do_lower_case": False}), ("roberta", {"add_prefix_space": True})],
)
def test_the_config_overrules_tokenizer_json(checkpoint, tmp_path, family, setting):
    folder = Path(shutil.copytree(checkpoint(family), tmp_path / "checkpoint"))
    before = our_ids(folder)
    write_json(folder, "tokenizer_config.json", setting)
    assert our_ids(folder) == their_ids(folder) != before
    assert our_ids(folder, {key: not value for key, value in setting.items()}) == before


def test_mpnet_with_only_vocab_txt(tmp_path):
    random_tokenizer(random.Random(0), "WordPiece").model.save(str(tmp_path))
    write_json(tmp_path, "config.json", {"model_type": "mpnet"})
    write_json(tmp_path, "tokenizer_config.json", {"do_lower_case": True})
    assert our_ids(tmp_path) == their_ids(tmp_path)
    assert our_ids(tmp_path, texts=[""]) == [[MARKERS.index("<s>"), MARKERS.index("</s>")]]


def test_herbert_reads_the_same_files_in_another_way(tmp_path, monkeypatch):
    byte_bpe().model.save(str(tmp_path))
    write_json(tmp_path, "config.json", {"model_type": "roberta"})
    as_roberta = our_ids(tmp_path)
    write_json(tmp_path, "tokenizer_config.json", {"tokenizer_class": "HerbertTokenizerFast"})
    assert our_ids(tmp_path) == their_ids(tmp_path) != as_roberta
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ListenersError, match="class is HerbertTokenizer.*`transformers` extra"):
        our_ids(tmp_path)


@pytest.mark.parametrize("family", ["bert", "convbert"])
@pytest.mark.parametrize("whole", [False, True])
def test_a_cased_vocabulary_without_settings_is_not_lowercased(tmp_path, family, whole):
    tokenizer = wordpiece()
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    write_json(tmp_path, "config.json", {"model_type": family})
    tokenizer.save(f"{tmp_path}/tokenizer.json") if whole else tokenizer.model.save(str(tmp_path))
    assert our_ids(tmp_path) == [tokenizer.encode(text).ids for text in TEXTS]
    assert our_ids(tmp_path, {"do_lower_case": True}) == their_ids(tmp_path)


@pytest.mark.parametrize(("more", "expected"), [("URL", "cafe"), ("café é ##é", "café")])
def test_an_uncased_vocabulary_without_settings(tmp_path, more, expected):
    pieces = [*MARKERS, "cafe", *map(str, range(200)), *more.split()]
    (tmp_path / "vocab.txt").write_text("\n".join(pieces), "utf-8")
    assert our_ids(tmp_path, texts=["Café"])[0][1:-1] == [pieces.index(expected)]


@pytest.mark.parametrize("family", ["bert", "convbert"])
@pytest.mark.parametrize("listed", [False, True])
def test_a_models_own_special_pieces_stay_whole(tmp_path, family, listed):
    tokenizer = wordpiece()
    size = tokenizer.get_vocab_size()
    tokenizer.add_special_tokens(["[E1]"] * listed)
    tokenizer.save(f"{tmp_path}/tokenizer.json")
    write_json(tmp_path, "config.json", {"model_type": family, "vocab_size": size + 1})
    write_json(tmp_path, "tokenizer_config.json", {"additional_special_tokens": ["[E1]"]})
    own, markers = our_ids(tmp_path, texts=["[E1] a", "[SEP] [MASK]"])
    assert own == their_ids(tmp_path, texts=["[E1] a"])[0] and own[1] == size
    assert min(markers[1:-1]) > tokenizer.token_to_id("[MASK]")


def test_tokenizer_json_overrules_the_defaults_of_a_class(tmp_path):
    tokenizer = byte_bpe()
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    write_json(tmp_path, "config.json", {"model_type": "roberta"})
    assert our_ids(tmp_path, {"add_prefix_space": False}) == their_ids(tmp_path)
    assert our_ids(tmp_path) == [tokenizer.encode(text).ids for text in TEXTS]
    as_saved = our_ids(tmp_path, {"tokenizer_class": "PreTrainedTokenizerFast"})
    assert as_saved == [tokenizer.encode(text).ids for text in TEXTS]


@pytest.mark.parametrize(
    ("family", "filename"),
    [
        ("xlm-roberta", "sentencepiece.bpe.model"),
        ("camembert", "sentencepiece.bpe.model"),
        ("deberta-v2", "spm.model"),
    ],
)
def test_only_a_sentencepiece_model(checkpoint, tmp_path, family, filename):
    ignored = shutil.ignore_patterns("tokenizer*")
    folder = shutil.copytree(checkpoint(family), tmp_path / "checkpoint", ignore=ignored)
    (folder / filename).write_bytes(sentencepiece_model())
    assert our_ids(folder) == their_ids(folder)
    nlp = build(folder)
    ids = pieces_of(nlp, nlp(TEXTS[0])).ids.tolist()
    assert ids == their_ids(folder)[0][1:-1] and len(set(ids)) > 5
    (folder / filename).unlink()
    with pytest.raises(ListenersError, match="no tokenizer.json"):
        our_ids(folder)


@pytest.mark.parametrize("name", ["PhobertTokenizer", "BertweetTokenizer", None])
def test_bpe_codes_get_a_true_reason(tmp_path, without_extra, name):
    write_json(tmp_path, "config.json", {"model_type": "roberta", "tokenizer_class": name})
    (tmp_path / "vocab.txt").write_text("a 1\n")
    (tmp_path / "bpe.codes").write_text("a a 1\n")
    with pytest.raises(ListenersError, match="written in Python.*Choose another"):
        our_ids(tmp_path)


@pytest.mark.parametrize(
    ("stated", "settings", "message"),
    [
        ({}, {"do_lowercase": False}, "'do_lowercase', which BertTokenizer.*do_lower_case"),
        ({}, {"add_prefix_space": True}, "BertTokenizer does not read"),
        ({}, {"tokenizer_class": "FunnelTokenizer", "typo": 1}, "FunnelTokenizer does not read"),
        ({}, {"tokenizer_class": "NoSuchTokenizer"}, "cannot read.*NoSuchTokenizer"),
        ({"do_lower_case": "false"}, {}, "true or false"),
        ({"cls_token": "<s>"}, {}, "lacks its cls_token"),
        ({"unk_token": "<unk>"}, {}, "lacks its unk_token"),
        ({"auto_map": {"AutoTokenizer": ["mine.Mine", None]}}, {}, "code is never run"),
        ({"tokenizer_class": "ByT5Tokenizer"}, {}, "written in Python"),
        ({"added_tokens_decoder": []}, {}, "cannot be read"),
    ],
)
def test_refusals(folder, stated, settings, message):
    write_json(folder, "tokenizer_config.json", stated)
    with pytest.raises(ListenersError, match=message):
        our_ids(folder, settings)


def test_tokenizer_settings_are_read_at_initialization_only(bert, tmp_path, without_extra):
    cased = {"tokenizer_settings": {"do_lower_case": False}}
    nlp = build(bert, **cased)
    before = vectors(nlp)
    assert not same(before, vectors(build(bert)))
    assert same(before, vectors(explicit("bert", bert, weights=bert, **cased)))
    lowered = {"components.transformer.model.tokenizer_settings.do_lower_case": True}
    assert same(before, vectors(reload(nlp, tmp_path / "shared", config=lowered)))
    replace_listeners(nlp, "tagger")
    assert same(before, vectors(reload(nlp, tmp_path / "replaced")))
    run("export", tmp_path / "shared", tmp_path / "exported")
    assert same(before, vectors(build(tmp_path / "exported")))


def test_the_pieces_command_takes_tokenizer_settings(bert):
    arguments = "pieces", bert, "--text", "Bill", "--tokenizer-settings"
    assert "B ##i" in run(*arguments, '{"do_lower_case": false}')
    assert "b ##i" in run(*arguments, "{}")
    run(*arguments, "do_lower_case=false", fails="not a JSON object")


def test_a_folder_with_a_vocabulary_alone(tmp_path, without_extra):
    byte_bpe().model.save(str(tmp_path))
    assert our_ids(tmp_path) == [byte_bpe().encode(text).ids for text in TEXTS]
