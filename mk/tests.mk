# The tests of the runtime and its transports, and the conformance suite.
#
# tests/runtime/LAYER/ and tests/transports/NAME/ mirror the sources. There, NAME_unit_test.c is
# linked with the library's objects and may reach inside. Any other NAME_test.c is linked with the
# shared library, and sees only what a program would.

SUPPORT_GEN := $(GEN)/tests/support/services
SUPPORT_HEADER := $(SUPPORT_GEN)/test_service.shunt.h $(SUPPORT_GEN)/bulk_service.shunt.h
SUPPORT_OBJECTS := $(call objects,$(wildcard tests/support/*.c tests/support/services/*.c) \
	$(SUPPORT_HEADER:.h=.c))
programs_in = $(patsubst %.c,$(BUILD)/%,$(wildcard $(1:=/*_test.c)))
LAYER_TEST_FOLDERS := tests/runtime/* tests/transports/*
CONFORMANCE_TESTS := $(call programs_in,tests/conformance)
UNIT_TESTS := $(filter %_unit_test,$(call programs_in,$(LAYER_TEST_FOLDERS)))
RUNTIME_TESTS := $(filter-out %_unit_test,$(call programs_in,$(LAYER_TEST_FOLDERS)))
OWN_TEST_OBJECTS := $(SUPPORT_OBJECTS) \
	$(call objects,$(wildcard tests/conformance/*.c $(LAYER_TEST_FOLDERS:=/*.c)))
TEST_FLAGS := -Itests -Iruntime -Itransports -I$(SUPPORT_GEN) \
	-DBUILD_FOLDER='"$(abspath $(BUILD))"'

$(OWN_TEST_OBJECTS): private PART_FLAGS += $(TEST_FLAGS)
$(filter-out $(HARNESS),$(OWN_TEST_OBJECTS)): | $(SUPPORT_HEADER)

$(BUILD)/obj/tests/support.a: $(SUPPORT_OBJECTS)
	$(call step,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

# Lets a test find the library and the plugins of this build, from a folder of any depth.
TEST_RPATH = -Wl,-rpath,'$$ORIGIN/$(shell realpath -m --relative-to=$(@D) $(BUILD)/lib)'

# $(call link_test,LIBRARIES) links a test that sees only what a program would.
define link_test
$(call step,LINK)
$(Q)$(LINK) $(filter %.o,$^) $(filter-out %.o,$^) $(TEST_RPATH) $(PART_LIBS) -lcunit $(1) -o $@
endef

$(CONFORMANCE_TESTS) $(RUNTIME_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/obj/tests/support.a \
		$(SHARED_LIBRARY) | $(BUILD)/bin/shunt-bench
	$(link_test)

$(UNIT_TESTS:$(BUILD)/%=$(BUILD)/obj/%.o): private PART_FLAGS += $(SERVICE_FLAGS)
$(UNIT_TESTS:$(BUILD)/%=$(BUILD)/obj/%.o): | $(SERVICE_HEADERS)
$(UNIT_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/obj/tests/support.a $(LIBRARY_OBJECTS)
	$(call step,LINK)
	$(Q)$(LINK) $^ $(PART_LIBS) $(LIBRARY_LIBS) -lcunit -o $@

$(BUILD)/tests/runtime/rpc/fast_path_unit_test: private PART_LIBS += \
	$(foreach name,malloc calloc realloc pthread_mutex_lock epoll_wait,-Wl,--wrap=$(name))

# This one has nothing to check on the built-in lanes, so `make test` only builds it for those.
PLAINTEXT_TEST := $(BUILD)/tests/conformance/plaintext_test
test-programs: $(if $(TESTS),,$(PLAINTEXT_TEST))

TEST_PROGRAMS += $(UNIT_TESTS) $(RUNTIME_TESTS) \
	$(filter-out $(if $(CONFORMANCE_LANES),,$(PLAINTEXT_TEST)),$(CONFORMANCE_TESTS))
GENERATED_HEADERS += $(SUPPORT_HEADER)
TIDY_FLAGS += $(TEST_FLAGS)

# The library keeps its own copy of these stubs to itself.
SERVICE_TESTS := $(addprefix tests/runtime/api/,admin_test dynamic_test grpc_services_test)
SHOP_HEADERS := $(patsubst %,$(GEN)/tests/runtime/api/%.shunt.h,admin order shop)
SHOP_OBJECTS := $(call objects,$(SHOP_HEADERS:.h=.c))
$(SERVICE_TESTS:%=$(BUILD)/obj/%.o): private PART_FLAGS += $(SERVICE_FLAGS)
$(SERVICE_TESTS:%=$(BUILD)/obj/%.o) $(SHOP_OBJECTS): | $(SERVICE_HEADERS) $(SHOP_HEADERS)
$(SERVICE_TESTS:%=$(BUILD)/%): $(SERVICE_OBJECTS)
$(BUILD)/tests/runtime/api/grpc_services_test: $(SHOP_OBJECTS)
GENERATED_HEADERS += $(SHOP_HEADERS)

$(BUILD)/tests/runtime/api/dynamic_test: | $(SUPPORT_GEN)/services.pb
$(SUPPORT_GEN)/services.pb: $(wildcard tests/support/services/*.proto)
	$(call step,PROTOC)
	$(Q)protoc -I $(<D) -I idl --include_imports -o $@ $^

# A C++ program whose callbacks throw, with each form of the library.
THROWING_OBJECTS := $(BUILD)/obj/tests/runtime/process/throwing.o \
	$(call objects,$(SUPPORT_GEN)/test_service.shunt.c)
THROWING := $(addprefix $(BUILD)/tests/runtime/process/throwing-,shared static)

$(BUILD)/obj/tests/runtime/process/throwing.o: private PART_FLAGS += $(TEST_FLAGS) $(SANITIZERS) -O2 -g
$(BUILD)/obj/tests/runtime/process/throwing.o: | $(SUPPORT_HEADER)
$(BUILD)/tests/runtime/process/throwing-shared: $(THROWING_OBJECTS) $(SHARED_LIBRARY)
$(BUILD)/tests/runtime/process/throwing-static: $(THROWING_OBJECTS) $(STATIC_LIBRARY)
$(THROWING):
	$(call step,LINK)
	$(Q)$(LINK) $^ $(TEST_RPATH) -lstdc++ $(LIBRARY_LIBS) -o $@
$(BUILD)/tests/runtime/process/exceptions_test: | $(THROWING)
