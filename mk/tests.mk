# The runtime's tests.

SUPPORT_HEADER := $(GEN)/tests/support/probe.shunt.h $(GEN)/tests/support/wharf.shunt.h
SUPPORT_OBJECTS := $(call objects,$(wildcard tests/support/*.c) $(SUPPORT_HEADER:.h=.c))
programs_in = $(patsubst %.c,$(BUILD)/%,$(wildcard $(1)/*_test.c))
CONFORMANCE_TESTS := $(call programs_in,tests/conformance)
RUNTIME_TESTS := $(call programs_in,tests/runtime)
UNIT_TESTS := $(call programs_in,tests/units)
OWN_TEST_OBJECTS := $(SUPPORT_OBJECTS) \
	$(call objects,$(wildcard tests/conformance/*.c tests/runtime/*.c tests/units/*.c))
TEST_FLAGS := -Itests -Iruntime -Itransports -I$(GEN)/tests/support \
	-DBUILD_FOLDER='"$(abspath $(BUILD))"'

$(OWN_TEST_OBJECTS): private PART_FLAGS += $(TEST_FLAGS)
$(filter-out $(HARNESS),$(OWN_TEST_OBJECTS)): | $(SUPPORT_HEADER)

$(BUILD)/obj/tests/support.a: $(SUPPORT_OBJECTS)
	$(call step,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

# $(call link_test,LIBRARIES) links a test that sees only what a program would. The path lets it
# find the plugins of this build.
define link_test
$(call step,LINK)
$(Q)$(LINK) $(filter %.o,$^) $(filter-out %.o,$^) -Wl,-rpath,'$$ORIGIN/../../lib' \
	$(PART_LIBS) -lcunit $(1) -o $@
endef

$(CONFORMANCE_TESTS) $(RUNTIME_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/obj/tests/support.a \
		$(SHARED_LIBRARY) | $(BUILD)/bin/shunt-bench
	$(link_test)

# These reach inside the library.
$(UNIT_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/obj/tests/support.a $(LIBRARY_OBJECTS)
	$(call step,LINK)
	$(Q)$(LINK) $^ $(PART_LIBS) $(LIBRARY_LIBS) -lcunit -o $@

$(BUILD)/tests/units/fast_path_test: private PART_LIBS += \
	$(foreach name,malloc calloc realloc pthread_mutex_lock epoll_wait,-Wl,--wrap=$(name))

TEST_PROGRAMS += $(UNIT_TESTS) $(RUNTIME_TESTS) $(CONFORMANCE_TESTS)
GENERATED_HEADERS += $(SUPPORT_HEADER)
TIDY_FLAGS += $(TEST_FLAGS)

# The library keeps its own copy of these stubs to itself.
$(BUILD)/obj/tests/runtime/admin_test.o: private PART_FLAGS += -I$(dir $(ADMIN_HEADER))
$(BUILD)/obj/tests/runtime/admin_test.o: | $(ADMIN_HEADER)
$(BUILD)/tests/runtime/admin_test: $(call objects,$(ADMIN_HEADER:.h=.c))

# A C++ program whose callbacks throw, with each form of the library.
THROWING_OBJECTS := $(BUILD)/obj/tests/runtime/throwing.o \
	$(call objects,$(GEN)/tests/support/probe.shunt.c)
THROWING := $(addprefix $(BUILD)/tests/runtime/throwing-,shared static)

$(BUILD)/obj/tests/runtime/throwing.o: private PART_FLAGS += $(TEST_FLAGS) $(SANITIZERS) -O2 -g
$(BUILD)/obj/tests/runtime/throwing.o: | $(SUPPORT_HEADER)
$(BUILD)/tests/runtime/throwing-shared: $(THROWING_OBJECTS) $(SHARED_LIBRARY)
$(BUILD)/tests/runtime/throwing-static: $(THROWING_OBJECTS) $(STATIC_LIBRARY)
$(THROWING):
	$(call step,LINK)
	$(Q)$(LINK) $^ -Wl,-rpath,'$$ORIGIN/../../lib' -lstdc++ $(LIBRARY_LIBS) -o $@
$(BUILD)/tests/runtime/exceptions_test: | $(THROWING)
