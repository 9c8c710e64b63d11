# The tools. They have libshunt inside them, so they run wherever they are copied.

BENCH_HEADER := $(GEN)/idl/shunt/bench.shunt.h
BENCH_OBJECTS := $(call objects,$(BENCH_HEADER:.h=.c) tools/common/options/read_option.c \
	$(filter-out tools/bench/method/%,$(wildcard tools/bench/*.c tools/bench/*/*.c)))
METHOD_LEFT_OUT := $(call objects,tools/bench/method/left_out.c)
METHOD_OBJECTS := $(filter-out $(METHOD_LEFT_OUT),$(call objects,$(wildcard tools/bench/method/*.c)))

$(BENCH_OBJECTS) $(METHOD_LEFT_OUT): private PART_FLAGS += -iquote tools -I$(GEN)/idl/shunt
$(BENCH_OBJECTS): | $(BENCH_HEADER)
$(METHOD_OBJECTS): private PART_FLAGS += $(TOOL_FLAGS)
$(METHOD_OBJECTS): | $(SERVICE_HEADERS)

# Only --method needs json-c, and the rest of the code that shunt-bench shares with the `shunt` tool.
ifeq ($(shell $(PKG_CONFIG) --atleast-version=0.15 json-c 2>/dev/null && echo found),found)
METHOD_PARTS := $(METHOD_OBJECTS) $(SERVICE_OBJECTS) $(call objects,$(wildcard tools/common/*/*.c)) \
	$(filter-out $(call objects,$(wildcard compiler/*.c)),$(COMPILER_OBJECTS))
METHOD_LIBS := $(shell $(PKG_CONFIG) --libs json-c)
else
METHOD_PARTS := $(METHOD_LEFT_OUT)
endif

# It is linked again when json-c comes or goes.
METHOD_STAMP := $(BUILD)/obj/bench-method
ifneq ($(firstword $(METHOD_PARTS)),$(strip $(file <$(METHOD_STAMP))))
.PHONY: $(METHOD_STAMP)
endif
$(METHOD_STAMP):
	$(shell mkdir -p $(@D))$(file >$@,$(firstword $(METHOD_PARTS)))

$(BUILD)/bin/shunt-bench: $(BENCH_OBJECTS) $(METHOD_PARTS) $(STATIC_LIBRARY) $(METHOD_STAMP)
	$(call step,LINK)
	$(Q)$(LINK) $(filter %.o %.a,$^) $(LIBRARY_LIBS) $(METHOD_LIBS) -o $@

# As it is built without json-c, for a machine that may have only libc.
PLAIN_BENCH := $(BUILD)/bench/without-json-c/shunt-bench

$(PLAIN_BENCH): $(BENCH_OBJECTS) $(METHOD_LEFT_OUT) $(STATIC_LIBRARY)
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

$(BUILD)/tests/bench/method_test: | $(PLAIN_BENCH) $(EXAMPLES)

installable: $(BUILD)/bin/shunt-bench
GENERATED_HEADERS += $(BENCH_HEADER)
TIDY_FLAGS += -iquote tools -I$(GEN)/idl/shunt
