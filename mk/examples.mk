# The examples, their test and `make demo`. Examples link the shared library, as a user's would.

PKG_CONFIG ?= pkg-config

# Each examples/NAME/ holds NAME.proto.
EXAMPLE_NAMES := hello kv stream aggregator objstore kvcache
EXAMPLE_HEADERS := $(foreach name,$(EXAMPLE_NAMES),$(GEN)/examples/$(name)/$(name).shunt.h)
EXAMPLE_FLAGS := -Iexamples $(EXAMPLE_NAMES:%=-I$(GEN)/examples/%)
EXAMPLE_OBJECTS := $(call objects,$(wildcard examples/*/*.c))
EXAMPLES := $(addprefix $(BUILD)/examples/,hello/server hello/client kv/server kv/client \
	kv/replicator stream/server stream/blocking_server stream/blocking_client \
	stream/callback_client aggregator/daemon objstore/server objstore/client \
	kvcache/server kvcache/client)

.PHONY: examples
all: examples

ifeq ($(shell $(PKG_CONFIG) --exists libuv 2>/dev/null && echo found),found)
LIBUV_FLAGS := $(shell $(PKG_CONFIG) --cflags libuv)
EXAMPLES += $(BUILD)/examples/aggregator/aggregator
$(BUILD)/obj/examples/aggregator/aggregator.o: private PART_FLAGS += $(LIBUV_FLAGS)
$(BUILD)/examples/aggregator/aggregator: private PART_LIBS += $(shell $(PKG_CONFIG) --libs libuv)
else
examples:
	@echo 'Left out the aggregator example: $(PKG_CONFIG) finds no libuv (package libuv1-dev).'
endif

examples: $(EXAMPLES) $(call objects,examples/kv/samples.c)

$(EXAMPLE_OBJECTS): private PART_FLAGS += $(EXAMPLE_FLAGS)
$(EXAMPLE_OBJECTS): | $(EXAMPLE_HEADERS)

$(foreach name,$(EXAMPLE_NAMES),$(eval $(filter $(BUILD)/examples/$(name)/%,$(EXAMPLES)): \
	$(call objects,$(GEN)/examples/$(name)/$(name).shunt.c)))
$(filter-out $(BUILD)/examples/hello/%,$(EXAMPLES)): $(call objects,examples/common/common.c)
$(BUILD)/examples/kv/server: $(call objects,examples/kv/store.c)
$(BUILD)/examples/objstore/server: $(call objects,examples/objstore/folder.c)
$(filter $(BUILD)/examples/kvcache/%,$(EXAMPLES)): \
	$(call objects,$(addprefix examples/kvcache/,cache.c model.c device_host.c))

$(EXAMPLES): $(BUILD)/%: $(BUILD)/obj/%.o $(SHARED_LIBRARY)
	$(call step,LINK)
	$(Q)$(LINK) $(filter %.o,$^) $(SHARED_LIBRARY) -Wl,-rpath,'$$ORIGIN/../../lib' $(PART_LIBS) -o $@

EXAMPLES_TESTS := $(addprefix $(BUILD)/tests/programs/,examples_test bulk_examples_test)
EXAMPLES_TEST_FLAGS := -DEXAMPLES_FOLDER='"$(abspath $(BUILD))/examples"' \
	-DSTANDIN_FOLDER='"$(abspath $(BUILD))/tests/gpu/standin"'

$(call objects,$(wildcard tests/programs/*.c)): private PART_FLAGS += -Itests $(EXAMPLE_FLAGS) \
	$(EXAMPLES_TEST_FLAGS)
$(call objects,tests/programs/bulk_examples_test.c): | $(EXAMPLE_HEADERS)
$(BUILD)/tests/programs/bulk_examples_test: $(call objects,$(GEN)/examples/kvcache/kvcache.shunt.c)

$(EXAMPLES_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(call objects,tests/programs/processes.c) \
		$(HARNESS) $(STATIC_LIBRARY) | $(EXAMPLES)
	$(call step,LINK)
	$(Q)$(LINK) $(filter %.o,$^) $(filter-out %.o,$^) $(LIBRARY_LIBS) -lcunit -o $@

TEST_PROGRAMS += $(EXAMPLES_TESTS)
GENERATED_HEADERS += $(EXAMPLE_HEADERS)
TIDY_FLAGS += $(EXAMPLE_FLAGS) $(EXAMPLES_TEST_FLAGS) $(LIBUV_FLAGS)

.PHONY: demo
demo: packages-build
	$(Q)$(if $(filter 0,$(WITH_CUDA)),,scripts/fetch-cuda-header.sh || echo 'Going on without the cuda plugin.')
	$(Q)$(MAKE) $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc)) all
	$(Q)scripts/demo.sh $(BUILD)
