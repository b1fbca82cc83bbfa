title: "A tagger, a morphologizer and a parser on one encoder"
description: >
  Trains three heads on a shared encoder, gives each its own copy, and packages the result. The
  corpus is UD English EWT (Silveira et al. 2014, Stanford University, CC BY-SA 4.0). To use a
  local folder in place of the download, run `spacy project assets . --vars.ewt FOLDER`.

vars:
  ewt: "https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb"
  checkpoint: "sentence-transformers/all-MiniLM-L6-v2"
  gpu: -1

directories: ["assets", "corpus", "training", "metrics", "packages"]

assets:
  - dest: "assets/en_ewt-ud-train.conllu"
    url: "${vars.ewt}/en_ewt-ud-train.conllu"
    checksum: "fa9865539033efcf99ea90f8b93d6646"
  - dest: "assets/en_ewt-ud-dev.conllu"
    url: "${vars.ewt}/en_ewt-ud-dev.conllu"
    checksum: "cb1da95ff28a449cb9bc286c922e15e1"

workflows:
  all: ["convert", "train", "evaluate", "replace", "package"]

commands:
  - name: "convert"
    help: "Convert the treebank into documents of ten sentences"
    script:
      - "python -m spacy convert assets/en_ewt-ud-train.conllu corpus -n 10"
      - "python -m spacy convert assets/en_ewt-ud-dev.conllu corpus -n 10"
    deps: ["assets/en_ewt-ud-train.conllu", "assets/en_ewt-ud-dev.conllu"]
    outputs: ["corpus/en_ewt-ud-train.spacy", "corpus/en_ewt-ud-dev.spacy"]

  - name: "train"
    help: "Train the three heads and their shared encoder"
    script:
      - >-
        python -m spacy train configs/ewt.cfg --output training/shared --gpu-id ${vars.gpu}
        --paths.train corpus/en_ewt-ud-train.spacy --paths.dev corpus/en_ewt-ud-dev.spacy
        --paths.checkpoint "${vars.checkpoint}"
    deps: ["configs/ewt.cfg", "corpus/en_ewt-ud-train.spacy", "corpus/en_ewt-ud-dev.spacy"]
    outputs: ["training/shared/model-best"]

  - name: "evaluate"
    help: "Score the pipeline on the development set"
    script:
      - >-
        python -m spacy benchmark accuracy training/shared/model-best corpus/en_ewt-ud-dev.spacy
        --output metrics/shared.json --gpu-id ${vars.gpu}
    deps: ["training/shared/model-best", "corpus/en_ewt-ud-dev.spacy"]
    outputs: ["metrics/shared.json"]

  - name: "replace"
    help: "Give each head its own encoder, drop the shared one, and score again"
    script:
      - "python scripts/replace.py training/shared/model-best training/replaced"
      - >-
        python -m spacy benchmark accuracy training/replaced corpus/en_ewt-ud-dev.spacy
        --output metrics/replaced.json --gpu-id ${vars.gpu}
    deps: ["training/shared/model-best", "corpus/en_ewt-ud-dev.spacy", "scripts/replace.py"]
    outputs: ["training/replaced", "metrics/replaced.json"]

  - name: "package"
    help: "Build an installable wheel of the replaced pipeline"
    script:
      - "python -m spacy package training/replaced packages --name ewt --version 0.1.0 --build wheel --force"
    deps: ["training/replaced"]
    outputs_no_cache: ["packages/en_ewt-0.1.0/dist"]
