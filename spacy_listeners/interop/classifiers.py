"""The token and sequence classifiers of `transformers`, to and from spaCy components."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from ..encoder.config import EncoderConfig
from ..heads.document_network import ACTIVATIONS, NORM_EPS
from ..heads.entity_tagger.tag_set import OUTSIDE, SCHEMES
from .hub_head import HubHead, HubLinear, Task, Unfit, listener_block, name_linear, take_linear


class Layout(NamedTuple):
    """How a family's classes name their tensors. A token classifier has only `classifier`."""

    classes: str
    """What the names of the classes start with."""
    prefix: str
    """What the names of the encoder's tensors start with."""
    hidden: str
    activation: str
    output: str
    activation_key: str = ""
    """The key of `config.json` that overrules `activation`."""


_ROBERTA = ("classifier.dense", "tanh", "classifier.out_proj")
_DEBERTA = ("deberta.", "pooler.dense", "gelu", "classifier", "pooler_hidden_act")
_ELECTRA = ("classifier.dense", "gelu", "classifier.out_proj")
LAYOUTS = {
    "bert": Layout("Bert", "bert.", "bert.pooler.dense", "tanh", "classifier"),
    "albert": Layout("Albert", "albert.", "albert.pooler", "tanh", "classifier"),
    "distilbert": Layout("DistilBert", "distilbert.", "pre_classifier", "relu", "classifier"),
    "roberta": Layout("Roberta", "roberta.", *_ROBERTA),
    "xlm-roberta": Layout("XLMRoberta", "roberta.", *_ROBERTA),
    "camembert": Layout("Camembert", "roberta.", *_ROBERTA),
    "mpnet": Layout("MPNet", "mpnet.", *_ROBERTA),
    "electra": Layout("Electra", "electra.", *_ELECTRA),
    "convbert": Layout("ConvBert", "convbert.", *_ELECTRA, "hidden_act"),
    "deberta": Layout("Deberta", *_DEBERTA),
    "deberta-v2": Layout("DebertaV2", *_DEBERTA),
    "modernbert": Layout("ModernBert", "model.", "head.dense", "gelu-norm", "classifier"),
}
TOKENS, SEQUENCES = "ForTokenClassification", "ForSequenceClassification"
FIRST_PIECE = {"@layers": "reduce_first.v1"}
TAGGING_WINDOW = 128
"""Pieces in a token classifier's window. Most learn from sentences, and fail on longer input."""
MULTI_LABEL = "multi_label_classification"
MARKED_PIECE = {"@layers": "spacy-listeners.reduce_marked.v1"}
PRETRAINING_HEADS = ("cls.", "lm_head.", "lm_predictions.", "vocab_", "predictions.", "decoder.")
"""Prefixes of tensors left over from pretraining, which `transformers` ignores too."""
STALE_KEYS = ("_num_labels", "num_labels", "problem_type", "finetuning_task")


def check_classifier(hf: Mapping[str, Any], name: str) -> None:
    """Refuse what `config.json` and the model's name rule out, before any large download."""
    found = ", ".join(hf.get("architectures") or []) or "not stated"
    if not found.endswith((TOKENS, SEQUENCES)):
        if "QuestionAnswering" in found or "MultipleChoice" in found:
            raise Unfit(
                f"it is for question answering ({found}), which needs a question beside each "
                "text. Run it with `transformers`."
            )
        raise Unfit(
            f"it is neither a classifier nor a sentence-transformers model: its architecture is "
            f"{found}. To train heads on a bare encoder, run `listeners init --checkpoint`."
        )
    labels, problem = read_labels(hf), hf.get("problem_type")
    if found.endswith(SEQUENCES) and is_for_pairs(hf, name):
        raise Unfit(
            "it classifies pairs of texts, as NLI models and cross-encoders do, and a Doc is one "
            "text. Run it with `transformers`."
        )
    layout = _layout(hf.get("model_type"))
    # RoBERTa's classes serve XLM-RoBERTa and CamemBERT too, and are saved with their weights.
    classes = [each.classes for each in LAYOUTS.values() if each[1:] == layout[1:]]
    if found.removesuffix(TOKENS).removesuffix(SEQUENCES) not in classes or hf.get("auto_map"):
        raise Unfit(f"its class {found} is its own code, which is never run. Choose another model.")
    if found.endswith(TOKENS):
        _refuse_modernbert_tokens(hf["model_type"])
        read_tags(labels)
        return
    if problem == "regression" or (len(labels) == 1 and problem != MULTI_LABEL):
        raise Unfit(
            "it is a regression model or a reranker, and `doc.cats` holds probabilities. If its "
            f'output is a logit, write "problem_type": "{MULTI_LABEL}" in its config.json.'
        )
    if problem not in (None, "single_label_classification", MULTI_LABEL):
        raise Unfit(f"its problem_type {problem!r} is unknown. Correct its config.json.")


def read_classifier(config: EncoderConfig, tensors: dict[str, NDArray]) -> HubHead:
    """The head of a checkpoint that passed `check_classifier`. `tensors` has all by their names."""
    hf, layout, labels = config.hf, _layout(config.family), read_labels(config.hf)
    if hf["architectures"][0].endswith(TOKENS):
        tags, scheme = read_tags(labels)
        tok2vec = listener_block("LastLayer", MARKED_PIECE)
        block = {"model": {"@architectures": "spacy.Tagger.v2", "tok2vec": tok2vec}}
        output = take_linear(tensors, "classifier", config.width)
        head = HubHead("entity_tagger", block | {"scheme": scheme}, [output], tags)
        head.encoder_settings["window"] = TAGGING_WINDOW
        if tags != labels and scheme == "IO":
            head.notes.append("Its labels mark no starts, so neighbours with one label join")
    else:
        head = _read_sequence_head(config, tensors, layout, labels)
        head.notes.append("It reads single texts. A model for pairs would give wrong scores")
    if len(head.linears[-1].bias) != len(labels):
        raise Unfit(
            f"it has {len(head.linears[-1].bias)} outputs and {len(labels)} labels. Correct "
            "`id2label` in its config.json."
        )
    if unknown := [
        key for key in tensors if not key.startswith((layout.prefix, *PRETRAINING_HEADS))
    ]:
        raise Unfit(f"its head has the unknown tensor {min(unknown)}. Choose another model.")
    return head


def _read_sequence_head(
    config: EncoderConfig, tensors: dict[str, NDArray], layout: Layout, labels: list[str]
) -> HubHead:
    hf, is_modernbert = config.hf, config.family == "modernbert"
    has_bias = not is_modernbert or hf.get("classifier_bias", False)
    hidden = take_linear(tensors, layout.hidden, config.width, has_bias)
    output = take_linear(tensors, layout.output, len(hidden.bias))
    pooling = "start"
    if is_modernbert:
        pooling = "mean" if hf.get("classifier_pooling") == "mean" else "start"
        # The norm's own scale and shift are linear, so they become part of the last layer.
        scale = tensors.pop("head.norm.weight").astype("float32")
        shift = tensors.pop("head.norm.bias", numpy.zeros_like(scale)).astype("float32")
        output = HubLinear(output.weight * scale, output.bias + output.weight @ shift)
    exclusive = hf.get("problem_type") != MULTI_LABEL
    model = {
        "@architectures": "spacy-listeners.TextClassifier.v1",
        "exclusive_classes": exclusive,
        "hidden_width": len(hidden.bias),
        "activation": _activation(config, layout),
        "tok2vec": listener_block("Document", pooling),
    }
    name = "textcat" if exclusive else "textcat_multilabel"
    return HubHead("text_classifier", {"model": model}, [hidden, output], labels, name=name)


def write_classifier(head: HubHead, config: EncoderConfig) -> Task:
    """The reverse of `read_classifier`. The listener in `head.config` must not be a wrapper."""
    layout, model = _layout(config.family), head.config["model"]
    hf = {key: value for key, value in config.hf.items() if key not in STALE_KEYS}
    hf["id2label"] = dict(enumerate(head.labels))
    hf["label2id"] = {label: i for i, label in enumerate(head.labels)}
    if head.factory == "entity_tagger":
        _refuse_modernbert_tokens(config.family)
        blocks = (listener_block("LastLayer", pooling) for pooling in (FIRST_PIECE, MARKED_PIECE))
        if not any(block.items() <= model["tok2vec"].items() for block in blocks):
            raise Unfit(
                "`transformers` labels the last layer of each word's first piece. Train with a "
                'LastLayerListener whose `pooling` is @layers = "reduce_first.v1".'
            )
        tensors = name_linear("classifier", head.linears[0])
        return Task(layout.prefix, hf | {"architectures": [layout.classes + TOKENS]}, tensors)

    pooling, activation = model["tok2vec"]["pooling"], _activation(config, layout)
    width = hf.get("pooler_hidden_size", config.width)
    fits = pooling == "start" or config.family == "modernbert"
    if not fits or (model["hidden_width"], model["activation"]) != (width, activation):
        raise Unfit(
            f'{layout.classes + SEQUENCES} has pooling = "start", hidden_width = {width} and '
            f'activation = "{activation}". Train with those settings.'
        )
    tensors = name_linear(layout.hidden, head.linears[0])
    tensors |= name_linear(layout.output, head.linears[1])
    if config.family == "modernbert":
        hf |= {"classifier_bias": True, "classifier_pooling": pooling.replace("start", "cls")}
        tensors["head.norm.weight"] = numpy.ones(width, "float32")
        tensors |= {"head.norm.bias": numpy.zeros(width, "float32")} if hf["norm_bias"] else {}
    hf["problem_type"] = (
        "single_label_classification" if model["exclusive_classes"] else MULTI_LABEL
    )
    return Task(layout.prefix, hf | {"architectures": [layout.classes + SEQUENCES]}, tensors)


def _layout(family: Any) -> Layout:
    if family not in LAYOUTS:
        raise Unfit(
            f"the classifiers of the family {family!r} are not supported. Use one of: "
            f"{', '.join(LAYOUTS)}."
        )
    return LAYOUTS[family]


def _refuse_modernbert_tokens(family: str) -> None:
    if family == "modernbert":
        raise Unfit(
            "ModernBERT's token classifier has a hidden layer, which entity_tagger's model lacks. "
            "Use a model of another family."
        )


def _activation(config: EncoderConfig, layout: Layout) -> str:
    """The name of the hidden layer's activation, as `TextClassifier.v1` takes it."""
    name = config.hf.get(layout.activation_key, layout.activation)
    if config.family == "modernbert":
        name = config.hf.get("classifier_activation", "gelu") + "-norm"
        if config.layer_norm_eps != NORM_EPS:
            raise Unfit(f"its head's norm_eps is not {NORM_EPS}. Choose another model.")
    if name not in ACTIVATIONS:
        raise Unfit(f"its head's activation {name!r} is not supported. Choose another model.")
    return name


PAIR_TASKS = r"(?<![a-z])([amqswx]?nli|mrpc|qqp|rte|stsb|paws|fever)(?![a-z])"
PAIR_LABELS = "entail|contradict|refute"
PAIR_ANSWERS = "duplicate|paraphrase|equivalent|similar|is.?next"
"""Labels that mean a model for pairs of texts, but only if it has no more than two labels."""
SPELLINGS = (
    r"(?P<mark>[A-Za-z])[-_.:/ ](?P<label>.+)",
    r"(?P<label>.+)[-_.:/ ](?P<mark>[A-Za-z])",
    r"(?P<mark>[A-Za-z])(?P<label>)",
)
"""How a tag may be written: as in "B-PER" or "b_PER", as in "PER-B", or as "B" alone."""
ONLY_LABEL = "ENTITY"
"""The entities' label where a model's tags are only "B", "I" and "O", and name none."""


def read_labels(hf: Mapping[str, Any]) -> list[str]:
    """The labels in the order of the outputs. Without `id2label`, `transformers` numbers them."""
    if not (by_id := hf.get("id2label")):
        return [f"LABEL_{i}" for i in range(hf.get("num_labels", 2))]
    labels = [str(by_id.get(str(i), "")) for i in range(len(by_id))]
    if not all(labels) or len(set(labels)) < len(labels):
        raise Unfit(
            "its `id2label` must give each id from 0 up a name of its own. Correct its config.json."
        )
    return labels


def is_for_pairs(hf: Mapping[str, Any], name: str) -> bool:
    """Whether a sequence classifier's config, or its name, shows that it takes two texts."""
    labels = read_labels(hf)
    task = str(hf.get("finetuning_task"))
    if labels[0] == "LABEL_0":  # If labels have names, the model's name may be its base's.
        task += f" {PurePath(name).name}"
    words = PAIR_LABELS if len(labels) > 2 else f"{PAIR_LABELS}|{PAIR_ANSWERS}"
    return bool(
        {"sentence_transformers", "sbert_ce_default_activation_function"} & hf.keys()
        or re.search(PAIR_TASKS, task.lower())
        or re.search(words, " ".join(labels).lower())
    )


def read_tags(labels: list[str]) -> tuple[list[str], str]:
    """The labels as `entity_tagger`'s tags, such as "B-PER", and the name of their scheme."""
    named = [label for label in labels if label.upper() != OUTSIDE]
    tags = _respelt(named) if len(named) == len(labels) - 1 else []
    marks = {tag[0] for tag in tags}
    # Only lenient schemes are tried, so that each token that the model tags is in an entity.
    for name in ("IO", "IOB", "BILOU-lenient", "BIOES-lenient"):
        fits = marks == set(SCHEMES[name].prefixes) or (name, marks) == ("IOB", {"B"})
        if fits and len(set(tags)) == len(named):
            by_label = dict(zip(named, tags, strict=True))
            return [by_label.get(label, OUTSIDE) for label in labels], name
    raise Unfit(
        f"its labels ({', '.join(labels[:8])}{', ...' * (len(labels) > 8)}) are not entity tags, "
        f"which are {OUTSIDE} and labels in the scheme IO, IOB, BILOU or BIOES. Part-of-speech "
        "tags are not supported. If they do stand for entity tags, write those in its `id2label`."
    )


def _respelt(named: list[str]) -> list[str]:
    """The tags for the labels other than `O`, or none if their marks cannot be made out."""
    for spelling in SPELLINGS:
        found = [match for label in named if (match := re.fullmatch(spelling, label))]
        marks = {match["mark"].upper() for match in found}
        if len(found) == len(named) and ("I" in marks or ("B" in marks and found[0]["label"])):
            return [f"{m['mark'].upper()}-{m['label'] or ONLY_LABEL}" for m in found]
    # Refuse labels such as BPER and IPER: they mark starts, but in a spelling that isn't known.
    stems = {re.sub("begin(ning)?|start", "b", x.lower()).replace("inside", "i") for x in named}
    paired = any(re.sub(place, "i", s) in stems - {s} for s in stems for place in ("^b", "b$"))
    if paired or any(re.search("^[bi][-_]|[-_][bi]$", stem) for stem in stems):
        return []
    return [f"I-{label}" for label in named]  # `transformers` also reads a bare label as I-.
