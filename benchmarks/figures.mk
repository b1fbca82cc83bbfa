# The figures of docs/benchmarks.md, with one target for each of its sections.
# The corpora go in assets/, under the names below. A pipeline is trained only if its folder is missing.

PY := $(BIN)/python
LISTENERS := $(PY) -m spacy listeners
ONE_CORE := taskset -c 0 $(PY)
OUT := training/figures

treebank = --train assets/$1-ud-train.conllu --dev assets/$1-ud-dev.conllu
WNUT_TRAIN := assets/wnut17train.conll
WNUT_DEV := assets/emerging.dev.conll
BANKING := assets/banking77.csv
# A folder with GUM's and OneStopEnglish's raw text.
RAW := assets/raw-english

INIT_english := $(call treebank,en_ewt)
INIT_french := $(call treebank,fr_sequoia)
INIT_turkish := $(call treebank,tr_imst)
INIT_thai := $(call treebank,th_tud)
INIT_xlmr := $(INIT_french) --checkpoint FacebookAI/xlm-roberta-base --steps 500
INIT_roberta := $(INIT_english) --checkpoint FacebookAI/roberta-base --steps 500
TRAIN_roberta := --corpora.train.passages true \
	--components.transformer.model.window 128 --components.transformer.model.overlap 32
INIT_wnut := --train $(WNUT_TRAIN) --dev $(WNUT_DEV) --steps 400
DISTILL_student-12 := --student sentence-transformers/all-MiniLM-L12-v2

.PHONY: figures figures-overview figures-treebanks figures-heads figures-plugins figures-serving
.SECONDARY:

figures: figures-overview figures-treebanks figures-heads figures-serving

figures-overview: $(foreach name,roberta student-12 student english,$(OUT)/$(name)/with-entities)
	$(ONE_CORE) -m benchmarks.overview roberta-base=$(word 1,$^) '12-layer student=$(word 2,$^)' \
		'Default student=$(word 3,$^)' 'Default recipe=$(word 4,$^)'

figures-treebanks: $(foreach name,french turkish thai xlmr,$(OUT)/$(name)/int8)
	$(ONE_CORE) -m benchmarks.treebanks French=$(word 1,$^) Turkish=$(word 2,$^) Thai=$(word 3,$^)
	$(LISTENERS) evaluate $(word 4,$^) assets/fr_sequoia-ud-dev.conllu
	$(PY) -m benchmarks.trimming $(OUT)/turkish/model-last assets/tr_imst-ud-dev.conllu

figures-heads: $(OUT)/wnut/model-last
	$(PY) -m benchmarks.documents $< $(WNUT_DEV)
	$(PY) -m benchmarks.heads banking77 $(BANKING)
	$(PY) -m benchmarks.further entities $(OUT)/further-entities $(WNUT_TRAIN) $(WNUT_DEV) --steps 600
	$(PY) -m benchmarks.further trees $(OUT)/further-trees assets/en_ewt-ud-train.conllu \
		assets/en_ewt-ud-dev.conllu --steps 450
	$(PY) -m benchmarks.further intents $(OUT)/further-intents $(BANKING)

figures-plugins: corpus/en_ewt-ud-dev.spacy | .venv/peers .venv-curated/installed
	$(ONE_CORE) -m benchmarks.speed

figures-serving: $(OUT)/english/int8 | .venv/peers
	$(ONE_CORE) -m benchmarks.serving --pipeline $(OUT)/english/model-last \
		--checkpoints sentence-transformers/all-MiniLM-L6-v2
	$(ONE_CORE) -m benchmarks.annotate $< assets/en_ewt-ud-dev.conllu --words 10000

$(OUT)/%/model-last: | .venv/installed .models/en_core_web_trf
	mkdir -p $(@D)
	$(LISTENERS) init $(@D)/config.cfg --force $(INIT_$*)
	$(PY) -m spacy train $(@D)/config.cfg --output $(@D) $(TRAIN_$*)

$(OUT)/student/model-last $(OUT)/student-12/model-last: $(OUT)/%/model-last: | $(OUT)/roberta/model-last
	$(LISTENERS) distill $| --output $@ --texts $(RAW) $(INIT_english) $(DISTILL_$*)

$(OUT)/%/int8: | $(OUT)/%/model-last
	$(LISTENERS) compact $| $@ --precision int8

# EWT has no entities. So that a timed pipeline does all of en_core_web_sm's work, it gets WNUT's.
$(OUT)/%/with-entities: | $(OUT)/%/model-last
	$(LISTENERS) init $@.cfg --force --source $| --train $(WNUT_TRAIN) --pipeline ner --copy frozen --steps 100
	$(PY) -m spacy train $@.cfg --output $@-fp32 --corpora.dev.limit 10
	$(LISTENERS) compact $@-fp32/model-last $@ --precision int8

corpus/en_ewt-ud-dev.spacy: | .venv/installed
	mkdir -p corpus
	$(PY) -m spacy convert assets/en_ewt-ud-dev.conllu corpus -n 10

.venv/peers: .venv/installed
	$(PIP) spacy-transformers==2.0.3 sentence-transformers==6.3.0 ctranslate2==4.9.4 \
		onnx==1.24.0 onnxruntime==1.32.0 openvino==2026.5.1 nncf==3.4.0
	$(BIN)/python -m pip uninstall --quiet --yes openvino-telemetry
	touch $@
