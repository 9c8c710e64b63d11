# The tools. They have libshunt inside them, so they run wherever they are copied.

BENCH_HEADER := $(GEN)/idl/shunt/bench.shunt.h
BENCH_OBJECTS := $(call objects,$(wildcard tools/bench/*.c tools/bench/*/*.c) \
	$(BENCH_HEADER:.h=.c))

$(BENCH_OBJECTS): private PART_FLAGS += -iquote tools -I$(GEN)/idl/shunt
$(BENCH_OBJECTS): | $(BENCH_HEADER)

$(BUILD)/bin/shunt-bench: $(BENCH_OBJECTS) $(STATIC_LIBRARY)
	$(call step,LINK)
	$(Q)$(LINK) $^ $(LIBRARY_LIBS) -o $@

BENCH_TESTS := $(call programs_in,tests/bench)
BENCH_TEST_OBJECTS := $(call objects,$(wildcard tests/bench/*.c))
TEST_PROGRAMS += $(BENCH_TESTS)

$(BENCH_TEST_OBJECTS): private PART_FLAGS += $(TEST_FLAGS) -I$(GEN)/idl/shunt
$(BENCH_TEST_OBJECTS): | $(BENCH_HEADER) $(SUPPORT_HEADER)

$(BENCH_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/obj/tests/support.a $(SHARED_LIBRARY) \
		$(call objects,$(BENCH_HEADER:.h=.c) tools/bench/common/histogram.c) \
		| $(BUILD)/bin/shunt-bench
	$(link_test)

installable: $(BUILD)/bin/shunt-bench
GENERATED_HEADERS += $(BENCH_HEADER)
TIDY_FLAGS += -iquote tools -I$(GEN)/idl/shunt
