# The `shunt` tool. It has libshunt and shuntc's front end inside. Only it needs json-c.

TOOL_OBJECTS := $(call objects,$(filter-out tools/shunt/verbs/route%,\
	$(wildcard tools/shunt/*.c tools/shunt/*/*.c tools/common/*/*.c)))
TOOL_FLAGS := -iquote tools $(SERVICE_FLAGS) \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags json-c 2>/dev/null))

.PHONY: shunt-tool
installable: shunt-tool

ifeq ($(shell $(PKG_CONFIG) --atleast-version=0.15 json-c 2>/dev/null && echo found),found)
shunt-tool: $(SHUNT_TOOL)
else
shunt-tool:
	@echo 'Left out the `shunt` tool: $(PKG_CONFIG) finds no json-c 0.15 (package libjson-c-dev).'
endif

$(TOOL_OBJECTS) $(call objects,tools/shunt/verbs/route.c): private PART_FLAGS += $(TOOL_FLAGS)
$(TOOL_OBJECTS): | $(SERVICE_HEADERS)
$(call objects,tools/common/schemas/compile.c): private PART_FLAGS += -iquote compiler

$(SHUNT_TOOL): $(TOOL_OBJECTS) $(SERVICE_OBJECTS) $(ROUTE_VERB) \
		$(filter-out $(call objects,$(wildcard compiler/*.c)),$(COMPILER_OBJECTS)) \
		$(STATIC_LIBRARY) $(ROUTE_VERB_STAMP)
	$(call step,LINK)
	$(Q)$(LINK) $(filter %.o %.a,$^) $(ROUTES_LIBS) $(LIBRARY_LIBS) \
		$$($(PKG_CONFIG) --libs json-c) -o $@

TIDY_FLAGS += $(TOOL_FLAGS)

# Its tests. The well-known types come from the system, where shuntc finds them.

TOOL_TESTS := $(call programs_in,tests/tool)
MIRROR_HEADERS := $(patsubst %.proto,$(GEN)/%.shunt.h,$(wildcard tests/tool/*.proto))
WELL_KNOWN_HEADERS := $(patsubst %,$(GEN)/google/protobuf/%.shunt.h,\
	any duration field_mask struct timestamp wrappers)
TOOL_TEST_FLAGS := -I$(GEN)/tests/tool -DTOOL_TEST_FOLDER='"$(CURDIR)/tests/tool"'
MIRROR_OBJECTS := $(call objects,tests/tool/mirror.c \
	$(MIRROR_HEADERS:.h=.c) $(WELL_KNOWN_HEADERS:.h=.c))
TOOL_TEST_OBJECTS := $(MIRROR_OBJECTS) $(call objects,$(wildcard tests/tool/*_test.c))

$(GEN)/google/protobuf/%.shunt.c $(GEN)/google/protobuf/%.shunt.h: $(SHUNTC)
	$(call step,SHUNTC)
	$(Q)$(SHUNTC) -o $(GEN) google/protobuf/$*.proto

$(TOOL_TEST_OBJECTS): private PART_FLAGS += $(TEST_FLAGS) $(SERVICE_FLAGS) $(TOOL_TEST_FLAGS)
$(TOOL_TEST_OBJECTS): | $(MIRROR_HEADERS) $(WELL_KNOWN_HEADERS) $(SUPPORT_HEADER) $(SERVICE_HEADERS)

$(TOOL_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(MIRROR_OBJECTS) $(SERVICE_OBJECTS) \
		$(BUILD)/obj/tests/support.a $(SHARED_LIBRARY) | $(SHUNT_TOOL) $(BUILD)/bin/shunt-bench
	$(call link_test,-lcrypto)

$(BUILD)/tests/runtime/bulk/rails_unit_test: | $(SHUNT_TOOL)

TEST_PROGRAMS += $(TOOL_TESTS)
GENERATED_HEADERS += $(MIRROR_HEADERS) $(WELL_KNOWN_HEADERS)
TIDY_FLAGS += $(TOOL_TEST_FLAGS)
