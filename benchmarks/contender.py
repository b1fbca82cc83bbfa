"""One plugin's pipeline in a process of its own. It times the workloads that stdin asks for.

It runs in each plugin's environment, so it reaches them through their registered names.
"""

import json
import random
import resource
import statistics
import sys
import time
from itertools import cycle
from pathlib import Path

import spacy
from huggingface_hub import hf_hub_download
from spacy.tokens import DocBin
from spacy.training import Example

from .measure import ROOT, read_workloads

MEAN = {"@layers": "reduce_mean.v1"}


def use_spacy_transformers(config, checkpoint):
    config["components"]["transformer"] = {"factory": "transformer", "model": {"name": checkpoint}}
    return {"@architectures": "spacy-transformers.TransformerListener.v1", "pooling": MEAN}


def use_spacy_curated_transformers(config, checkpoint):
    def named(registry, name, /, **settings):
        return {f"@{registry}": f"spacy-curated-transformers.{name}.v1", **settings}

    hf = json.loads(Path(hf_hub_download(checkpoint, "config.json")).read_text())
    roberta = hf["model_type"] == "roberta"
    config["components"]["transformer"] = {
        "factory": "curated_transformer",
        "model": named(
            "architectures",
            "RobertaTransformer" if roberta else "BertTransformer",
            vocab_size=hf["vocab_size"],
            hidden_width=hf["hidden_size"],
            intermediate_width=hf["intermediate_size"],
            num_attention_heads=hf["num_attention_heads"],
            num_hidden_layers=hf["num_hidden_layers"],
            piece_encoder=named(
                "architectures", "ByteBpeEncoder" if roberta else "BertWordpieceEncoder"
            ),
            with_spans=named("architectures", "WithStridedSpans"),
        ),
    }
    pieces = named("model_loaders", "HFPieceEncoderLoader", name=checkpoint)
    if roberta:
        vocab, merges = (hf_hub_download(checkpoint, f) for f in ("vocab.json", "merges.txt"))
        pieces = named("model_loaders", "ByteBpeLoader", vocab_path=vocab, merges_path=merges)
    weights = named("model_loaders", "HFTransformerEncoderLoader", name=checkpoint)
    loaders = {"encoder_loader": weights, "piecer_loader": pieces}
    config["initialize"] = {"components": {"transformer": loaders}}
    return named(
        "architectures", "LastTransformerLayerListener", width=hf["hidden_size"], pooling=MEAN
    )


PEERS = {
    "spacy-transformers": use_spacy_transformers,
    "spacy-curated-transformers": use_spacy_curated_transformers,
}


def make_config(plugin, checkpoint, settings):
    config = spacy.util.load_config(ROOT / "configs/ewt.cfg", {"paths.checkpoint": checkpoint})
    config["components"]["transformer"]["model"].update(settings)
    if plugin in PEERS:
        listener = PEERS[plugin](config, checkpoint)
        for head in config["nlp"]["pipeline"][1:]:
            config["components"][head]["model"]["tok2vec"] = listener
    return config


class Contender:
    def __init__(self, plugin, checkpoint, settings):
        config = make_config(plugin, checkpoint, settings)
        spacy.util.fix_random_seed(0)
        self.nlp = nlp = spacy.util.load_model_from_config(config, auto_fill=True)
        gold = DocBin().from_disk(ROOT / "corpus/en_ewt-ud-dev.spacy").get_docs(nlp.vocab)
        examples = [Example(nlp.make_doc(doc.text), doc) for doc in gold]
        self.optimizer = nlp.initialize(lambda: examples)
        random.Random(0).shuffle(examples)
        self.batches = cycle(spacy.training.batchers.minibatch_by_words(examples, 1000))

        self.texts = read_workloads()
        list(nlp.pipe(self.texts["documents"][:2]))
        nlp("A first call, so that no timed one is the first.")

    def is_ready(self):
        return True

    def pipe(self, workload, batch_size, n_texts=None):
        """Words a second."""
        start = time.perf_counter()
        texts = self.texts[workload][:n_texts]
        n_words = sum(map(len, self.nlp.pipe(texts, batch_size=batch_size)))
        return n_words / (time.perf_counter() - start)

    def latency(self):
        """Sentences a second, from the median time of one."""
        seconds = []
        for text in self.texts["sentences"][:32]:
            start = time.perf_counter()
            self.nlp(text)
            seconds.append(time.perf_counter() - start)
        return 1 / statistics.median(seconds)

    def training(self):
        """Words a second, for one batch and its step."""
        batch = next(self.batches)
        start = time.perf_counter()
        self.nlp.update(batch, sgd=self.optimizer, drop=0.1)
        speed = sum(map(len, batch)) / (time.perf_counter() - start)
        self.optimizer.step_schedules()
        return speed

    def peak_mib(self):
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout, sys.stderr
    contender = Contender(*json.loads(sys.argv[1]))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(contender, method)(*arguments)), file=replies, flush=True)
