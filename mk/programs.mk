# The tools. They have libshunt inside them, so they run wherever they are copied.

BENCH_HEADER := $(GEN)/idl/shunt/bench.shunt.h
BENCH_OBJECTS := $(call objects,$(wildcard tools/bench/*.c) $(BENCH_HEADER:.h=.c))

$(BENCH_OBJECTS): private PART_FLAGS += -I$(GEN)/idl/shunt
$(BENCH_OBJECTS): | $(BENCH_HEADER)

$(BUILD)/bin/shunt-bench: $(BENCH_OBJECTS) $(STATIC_LIBRARY)
	$(call step,LINK)
	$(Q)$(LINK) $^ $(LIBRARY_LIBS) -o $@

# Its test also plays the client.
$(BUILD)/obj/tests/runtime/bench_test.o: private PART_FLAGS += -I$(GEN)/idl/shunt
$(BUILD)/obj/tests/runtime/bench_test.o: | $(BENCH_HEADER)
$(BUILD)/tests/runtime/bench_test: $(call objects,$(BENCH_HEADER:.h=.c))

installable: $(BUILD)/bin/shunt-bench
GENERATED_HEADERS += $(BENCH_HEADER)
TIDY_FLAGS += -I$(GEN)/idl/shunt
