# The tests and the benchmark of shuntc and the codec. Only these need protoc and libprotobuf.

PROTOC ?= protoc

CODEC_OBJECTS := $(call objects,$(wildcard runtime/codec/*.c) runtime/base/arena.c \
	runtime/base/error.c)

# Google's implementations. They are built as their packages were: optimised, with no sanitizer.

$(GEN)/%.pb.cc $(GEN)/%.pb.h: %.proto
	$(call step,PROTOC)
	$(Q)$(PROTOC) -I $(<D) --cpp_out=$(GEN)/$(<D) $<

$(GEN)/%.pb-c.c $(GEN)/%.pb-c.h: %.proto
	$(call step,PROTOC)
	$(Q)$(PROTOC) -I $(<D) --c_out=$(GEN)/$(<D) $<

COMPILE_CXX = $(CXX) -std=c++17 -DNDEBUG -Iruntime/include $(PART_FLAGS) -MMD -MP -c $< -o $@

$(BUILD)/obj/%.o: %.cc
	$(call step,CXX)
	$(Q)$(COMPILE_CXX) -Wall -Wextra $(if $(WERROR),-Werror)

$(BUILD)/obj/gen/%.pb.o: $(GEN)/%.pb.cc
	$(call step,CXX)
	$(Q)$(COMPILE_CXX)

# The codec's tests. tables_NAME.proto is NAME.proto without specialised code.

CODEC_TEST_GEN := $(GEN)/tests/codec
CODEC_TEST_SCHEMAS := $(addprefix $(CODEC_TEST_GEN)/,modern classic edition versions \
	tables_modern tables_classic tables_edition)
CODEC_TEST_HEADERS := $(CODEC_TEST_SCHEMAS:=.shunt.h)
CODEC_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/codec/*_test.c))
CODEC_TEST_OBJECTS := $(call objects,$(wildcard tests/codec/*.c))
ORACLE_OBJECTS := $(addprefix $(BUILD)/obj/,tests/codec/oracle.o \
	gen/tests/codec/modern.pb.o gen/tests/codec/classic.pb.o)

$(CODEC_TEST_GEN)/tables_%.shunt.c $(CODEC_TEST_GEN)/tables_%.shunt.h: tests/codec/%.proto $(SHUNTC)
	$(call step,SHUNTC)
	$(Q)sed 's/^package /option optimize_for = CODE_SIZE; package tables./' $< \
		> $(@D)/tables_$*.proto
	$(Q)$(SHUNTC) -I $(@D) -o $(@D) $(@D)/tables_$*.proto

$(CODEC_TEST_OBJECTS) $(HARNESS): private PART_FLAGS += -Itests -Iruntime -I$(CODEC_TEST_GEN)
$(CODEC_TEST_OBJECTS): | $(CODEC_TEST_HEADERS)

$(BUILD)/tests/codec/property_test: $(ORACLE_OBJECTS)
$(BUILD)/tests/codec/property_test: private PART_LIBS += -lprotobuf -lstdc++

$(CODEC_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(CODEC_OBJECTS) $(HARNESS) \
		$(call objects,tests/codec/support.c $(CODEC_TEST_SCHEMAS:=.shunt.c))
	$(call step,LINK)
	$(Q)$(LINK) $^ $(PART_LIBS) -lcunit -lm -o $@

# shuntc's tests, which run it as a user would.

CORPUS_OBJECTS := $(CODEC_OBJECTS) $(call objects,tests/compiler/stubs.c)
CHECK_CORPUS := CC='$(CC)' CXX='$(CXX)' CORPUS_LIBS='$(CORPUS_OBJECTS) $(SANITIZERS)' \
	tests/compiler/check-corpus.sh $(BUILD)
COMPILER_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/compiler/*_test.c))
COMPILER_TEST_FLAGS := -DSHUNTC_PATH='"$(abspath $(BUILD))/bin/shuntc"' \
	-DCHECK_CORPUS='"$(subst ','\'',$(CHECK_CORPUS))"' \
	-DLINK_PROGRAM='"$(CC) $(SANITIZERS) -Iruntime/include"' \
	-DLINK_LIBRARIES='"$(BUILD)/lib/libshunt.a -pthread -ldl"'

$(call objects,$(wildcard tests/compiler/*.c)): private PART_FLAGS += -Itests $(COMPILER_TEST_FLAGS)

$(COMPILER_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(HARNESS) \
		$(call objects,tests/compiler/support.c runtime/base/error.c) \
		| $(BUILD)/bin/shuntc $(BUILD)/lib/libshunt.a $(CORPUS_OBJECTS)
	$(call step,LINK)
	$(Q)$(LINK) $^ -lcunit -o $@

# make check-corpus CORPUS=DIR takes a folder of .proto files through shuntc and the C compilers.
.PHONY: check-corpus
check-corpus: $(BUILD)/bin/shuntc $(CORPUS_OBJECTS)
	$(if $(CORPUS),,$(error name a folder of .proto files: make check-corpus CORPUS=DIR))
	$(Q)$(CHECK_CORPUS) '$(CORPUS)'

# make bench-codec [MESSAGES=N] times the codec beside protobuf-c and C++ protobuf.

CODEC_BENCH_GEN := $(GEN)/bench/codec
CODEC_BENCH_HEADERS := $(CODEC_BENCH_GEN)/shapes.shunt.h $(CODEC_BENCH_GEN)/shapes.pb-c.h
CODEC_BENCH_CXX := $(BUILD)/obj/bench/codec/with_protobuf_cxx.o \
	$(BUILD)/obj/gen/bench/codec/shapes.pb.o
CODEC_BENCH_OBJECTS := $(CODEC_BENCH_CXX) \
	$(call objects,$(wildcard bench/codec/*.c) $(CODEC_BENCH_HEADERS:.h=.c))

$(CODEC_BENCH_OBJECTS): private PART_FLAGS += -I$(CODEC_BENCH_GEN)
$(CODEC_BENCH_OBJECTS): | $(CODEC_BENCH_HEADERS) $(CODEC_BENCH_GEN)/shapes.pb.h
$(CODEC_BENCH_CXX): private PART_FLAGS += -O2
$(BUILD)/obj/gen/bench/codec/shapes.pb-c.o: private PART_FLAGS += -w

$(BUILD)/bench/codec-bench: $(CODEC_BENCH_OBJECTS) $(CODEC_OBJECTS)
	$(call step,LINK)
	$(Q)$(LINK) $^ -Wl,-Bstatic -lprotobuf-c -lprotobuf -Wl,-Bdynamic -lstdc++ -lm -o $@

.PHONY: bench-codec
bench-codec: $(BUILD)/bench/codec-bench
	$(Q)$< $(MESSAGES)

TEST_PROGRAMS += $(CODEC_TESTS) $(COMPILER_TESTS)
GENERATED_HEADERS += $(CODEC_TEST_HEADERS) $(CODEC_BENCH_HEADERS)
TIDY_FLAGS += -I$(CODEC_TEST_GEN) -I$(CODEC_BENCH_GEN) $(COMPILER_TEST_FLAGS)
