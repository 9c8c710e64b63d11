# make conformance: protobuf's own suite, on the codec and on the JSON of `shunt call`.

PROTOBUF_SUITE := $(BUILD)/protobuf-suite
PROTOBUF_SUITE_GEN := $(GEN)/protobuf-suite
PROTOBUF_SCHEMAS := $(addprefix google/protobuf/,\
	$(addprefix test_messages_,proto2 proto3 edition2023 proto2_editions proto3_editions))
PROTOBUF_SCHEMA_SOURCES := $(PROTOBUF_SCHEMAS:%=$(PROTOBUF_SUITE_GEN)/%.shunt.c)
PROTOBUF_IMPORTS := $(WELL_KNOWN_HEADERS) $(GEN)/google/protobuf/empty.shunt.h
TESTEE := $(BUILD)/tests/protobuf/testee
TESTEE_HEADER := $(GEN)/tests/protobuf/runner.shunt.h

$(PROTOBUF_SCHEMA_SOURCES): $(PROTOBUF_SUITE_GEN)/%.shunt.c: \
		$(PROTOBUF_SUITE)/package/include/%.proto $(SHUNTC)
	$(call step,SHUNTC)
	$(Q)$(SHUNTC) -I $(PROTOBUF_SUITE)/package/include -o $(PROTOBUF_SUITE_GEN) $*.proto

$(call objects,$(PROTOBUF_SCHEMA_SOURCES)): | $(PROTOBUF_IMPORTS)
$(call objects,tests/protobuf/testee.c): private PART_FLAGS += -I$(dir $(TESTEE_HEADER))
$(call objects,tests/protobuf/testee.c): | $(TESTEE_HEADER)

$(TESTEE): $(call objects,$(PROTOBUF_SCHEMA_SOURCES) $(PROTOBUF_IMPORTS:.h=.c) \
		tests/protobuf/testee.c $(TESTEE_HEADER:.h=.c)) $(STATIC_LIBRARY)
	$(call step,LINK)
	$(Q)$(LINK) $^ $(LIBRARY_LIBS) -o $@

.PHONY: conformance run-conformance
conformance: packages-build
	$(Q)scripts/fetch-conformance.sh $(PROTOBUF_SUITE)
	$(Q)$(MAKE) $(PARALLEL) run-conformance

run-conformance: $(TESTEE) $(SHUNT_TOOL)
	$(Q)tests/protobuf/run.sh $(PROTOBUF_SUITE) $(TESTEE) $(SHUNT_TOOL)

GENERATED_HEADERS += $(TESTEE_HEADER)
TIDY_FLAGS += -I$(dir $(TESTEE_HEADER))
