# The tests and the benchmark of shuntc and the codec.

CODEC_OBJECTS := $(call objects,$(wildcard runtime/codec/*.c) runtime/base/arena.c \
	runtime/base/error.c)
$(CODEC_OBJECTS): private PART_FLAGS += -Iruntime

CORPUS_OBJECTS := $(CODEC_OBJECTS) $(call objects,tests/compiler/stubs.c)

# make check-corpus CORPUS=DIR runs a folder of .proto files through shuntc and the C compilers.
.PHONY: check-corpus
check-corpus: $(SHUNTC) $(CORPUS_OBJECTS)
	$(if $(CORPUS),,$(error name a folder of .proto files: make check-corpus CORPUS=DIR))
	$(Q)CC='$(CC)' CXX='$(CXX)' CORPUS_LIBS='$(CORPUS_OBJECTS) $(SANITIZERS)' \
		tests/compiler/check-corpus.sh $(BUILD) '$(CORPUS)'
