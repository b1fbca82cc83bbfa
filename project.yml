title: "Tags, morphology, lemmas and trees from one encoder"
description: >
  The `all` workflow trains four heads on a shared encoder, gives each its own copy, and packages
  the result. Its corpus is UD English EWT (Silveira et al. 2014, Stanford University, CC BY-SA 4.0).
  The `ner` workflow trains spaCy's stock heads instead, and adds an ner on WNUT 17 (Derczynski,
  Nichols, van Erp and Limsopatham 2017, CC BY 4.0).
  The `distill` workflow shrinks the pipeline to a wheel in int8, and learns from any raw
  text that `--vars.texts` names. To use local folders in place of the downloads, run
  `spacy project assets . --vars.ewt FOLDER --vars.wnut FOLDER`.

vars:
  ewt: "https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb"
  wnut: "https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2a71ac1a051ca2d532eef28653c5c02603"
  checkpoint: "sentence-transformers/all-MiniLM-L6-v2"
  texts: "corpus/en_ewt-ud-train.spacy"
  steps: 600
  layers: 3
  gpu: -1

directories: ["assets", "corpus", "training", "metrics", "packages"]

assets:
  - dest: "assets/en_ewt-ud-train.conllu"
    url: "${vars.ewt}/en_ewt-ud-train.conllu"
    checksum: "fa9865539033efcf99ea90f8b93d6646"
  - dest: "assets/en_ewt-ud-dev.conllu"
    url: "${vars.ewt}/en_ewt-ud-dev.conllu"
    checksum: "cb1da95ff28a449cb9bc286c922e15e1"
  - dest: "assets/wnut17train.conll"
    url: "${vars.wnut}/wnut17train.conll"
    checksum: "c213127d9438fb2c64fe0fabe8644489"
  - dest: "assets/emerging.dev.conll"
    url: "${vars.wnut}/emerging.dev.conll"
    checksum: "29ad3845ac26a060fa3eecce3eb6c0fb"

workflows:
  all: ["convert", "train", "evaluate", "replace", "package"]
  ner: ["convert", "train-stock", "convert-wnut", "add-ner"]
  distill: ["convert", "train", "distill-student", "package-student"]

commands:
  - name: "convert"
    help: "Convert the treebank into documents of ten sentences"
    script:
      - "python -m spacy convert assets/en_ewt-ud-train.conllu corpus -n 10"
      - "python -m spacy convert assets/en_ewt-ud-dev.conllu corpus -n 10"
    deps: ["assets/en_ewt-ud-train.conllu", "assets/en_ewt-ud-dev.conllu"]
    outputs: ["corpus/en_ewt-ud-train.spacy", "corpus/en_ewt-ud-dev.spacy"]

  - name: "train"
    help: "Write a config for the treebank, and train its heads and their shared encoder"
    script:
      - >-
        python -m spacy listeners init training/config.cfg --force --steps ${vars.steps}
        --train corpus/en_ewt-ud-train.spacy --dev corpus/en_ewt-ud-dev.spacy
        --checkpoint "${vars.checkpoint}"
      - "python -m spacy train training/config.cfg --output training/shared --gpu-id ${vars.gpu}"
    deps: ["corpus/en_ewt-ud-train.spacy", "corpus/en_ewt-ud-dev.spacy"]
    outputs: ["training/shared/model-best"]

  - name: "train-stock"
    help: "Train spaCy's tagger, morphologizer and parser on a shared encoder"
    script:
      - >-
        python -m spacy train configs/ewt.cfg --output training/stock --gpu-id ${vars.gpu}
        --paths.train corpus/en_ewt-ud-train.spacy --paths.dev corpus/en_ewt-ud-dev.spacy
        --paths.checkpoint "${vars.checkpoint}"
    deps: ["configs/ewt.cfg", "corpus/en_ewt-ud-train.spacy", "corpus/en_ewt-ud-dev.spacy"]
    outputs: ["training/stock/model-best"]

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
      - "python -c \"import shutil; shutil.rmtree('training/replaced', ignore_errors=True)\""
      - "python -m spacy listeners replace training/shared/model-best training/replaced"
      - >-
        python -m spacy benchmark accuracy training/replaced corpus/en_ewt-ud-dev.spacy
        --output metrics/replaced.json --gpu-id ${vars.gpu}
    deps: ["training/shared/model-best", "corpus/en_ewt-ud-dev.spacy"]
    outputs: ["training/replaced", "metrics/replaced.json"]

  - name: "package"
    help: "Build an installable wheel of the replaced pipeline"
    script:
      - "python -m spacy package training/replaced packages --name ewt --version 0.1.0 --build wheel --force"
    deps: ["training/replaced"]
    outputs_no_cache: ["packages/en_ewt-0.1.0/dist"]

  - name: "distill-student"
    help: "Teach a student with fewer layers to serve the heads"
    script:
      - "python -c \"import shutil; shutil.rmtree('training/student', ignore_errors=True)\""
      - >-
        python -m spacy listeners distill training/shared/model-best --output training/student
        --texts "${vars.texts}" --layers ${vars.layers} --gpu-id ${vars.gpu}
        --train corpus/en_ewt-ud-train.spacy --dev corpus/en_ewt-ud-dev.spacy
    deps: ["training/shared/model-best", "corpus/en_ewt-ud-train.spacy", "${vars.texts}"]
    outputs: ["training/student"]

  - name: "package-student"
    help: "Store the student in int8, score it, and build an installable wheel"
    script:
      - "python -c \"import shutil; shutil.rmtree('training/student-int8', ignore_errors=True)\""
      - "python -m spacy listeners compact training/student training/student-int8 --precision int8"
      - >-
        python -m spacy benchmark accuracy training/student-int8 corpus/en_ewt-ud-dev.spacy
        --output metrics/student.json
      - "python -m spacy package training/student-int8 packages --name ewt_small --version 0.1.0 --build wheel --force"
    deps: ["training/student"]
    outputs_no_cache: ["packages/en_ewt_small-0.1.0/dist"]

  - name: "convert-wnut"
    help: "Convert WNUT 17 into one document for each sentence"
    script:
      - "python -m spacy listeners convert assets/wnut17train.conll corpus/wnut17-train.spacy --force"
      - "python -m spacy listeners convert assets/emerging.dev.conll corpus/wnut17-dev.spacy --force"
    deps: ["assets/wnut17train.conll", "assets/emerging.dev.conll"]
    outputs: ["corpus/wnut17-train.spacy", "corpus/wnut17-dev.spacy"]

  - name: "add-ner"
    help: "Add an ner on a frozen, a partly frozen, a LoRA and a full copy, and compare"
    script:
      - "python -m benchmarks.add_ner"
    deps: ["configs/add_ner.cfg", "training/stock/model-best", "corpus/wnut17-train.spacy"]
    outputs: ["training/heads"]
