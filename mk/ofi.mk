# The ofi plugin, and its tests. It needs only libfabric's headers, and loads the library at run time.

OFI_LACKS := $(call unless_found,--atleast-version=1.9 libfabric,pkg-config found no libfabric 1.9 \
	or later; install libfabric-dev)
OFI_FLAGS = $(shell $(PKG_CONFIG) --cflags libfabric)
OFI_LIBS := -ldl
$(eval $(call plugin,ofi,OFI))

OFI_TEST := $(BUILD)/tests/ofi/ofi_test
OFI_TESTS := $(call programs_in,tests/ofi)
OFI_TEST_OBJECTS := $(call objects,$(wildcard tests/ofi/*.c))
OFI_WRAPPER := $(BUILD)/tests/ofi/wrapper/libfabric.so.1
OFI_TEST_FLAGS = $(OFI_FLAGS) -DWRAPPED_LIBFABRIC='"$(abspath $(OFI_WRAPPER))"' \
	-DREAL_LIBFABRIC='"$(shell $(PKG_CONFIG) --variable=libdir libfabric)/libfabric.so.1"'

$(OFI_TEST_OBJECTS): private PART_FLAGS += $(TEST_FLAGS) $(OFI_TEST_FLAGS)
$(OFI_TEST_OBJECTS): | $(SUPPORT_HEADER)
$(BUILD)/obj/tests/ofi/wrapper/%.o: private PART_FLAGS += $(OFI_TEST_FLAGS) -fPIC
tidy/tests/ofi/%: private TIDY_FLAGS += $(OFI_TEST_FLAGS)

$(OFI_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/obj/tests/support.a $(SHARED_LIBRARY)
	$(call link_test,-ldl)
$(filter-out $(OFI_TEST),$(OFI_TESTS)): | $(OFI_WRAPPER)

$(OFI_WRAPPER): $(call objects,$(wildcard tests/ofi/wrapper/*.c)) tests/ofi/wrapper/libfabric.map
	$(call step,LD)
	$(Q)$(LINK) -shared -Wl,-soname,libfabric.so.1 -Wl,--version-script,$(filter %.map,$^) \
		$(filter %.o,$^) -ldl -o $@

# make test-ofi runs the plugin's own tests and the conformance suite, on libfabric's tcp provider.
# Each process sleeps for a while as libfabric loads, so more run at once than there are cores.
.PHONY: test-ofi run-test-ofi
test-ofi: packages-test
	$(Q)$(MAKE) $(PARALLEL) run-test-ofi

TESTS_ON_OFI = $(call chosen,$(OFI_TESTS) $(CONFORMANCE_TESTS))

run-test-ofi: $(OFI_PLUGIN) tls-plugin $(TESTS_ON_OFI)
	$(Q)SHUNT_OFI_PROVIDER=tcp CONFORMANCE_LANES=ofi FI_OFI_RXM_MSG_RX_SIZE=128 \
		TEST_JOBS=$${TEST_JOBS:-$$((3 * $$(nproc)))} tests/run.sh $(TESTS_ON_OFI)

# make test-ofi-verbs runs the whole conformance suite on the verbs provider, in the RDMA rig.
.PHONY: test-ofi-verbs run-test-ofi-verbs
test-ofi-verbs: packages-rdma
	$(Q)$(MAKE) $(PARALLEL) run-test-ofi-verbs

run-test-ofi-verbs: $(OFI_PLUGIN) tls-plugin $(call chosen,$(CONFORMANCE_TESTS))
	$(Q)tests/rdma/rig/guest.sh $(BUILD) tests/ofi/on-verbs.sh $(BUILD) \
		$(patsubst $(BUILD)/tests/%,%,$(call chosen,$(CONFORMANCE_TESTS)))

ifndef OFI_ABSENT
rdma-test-programs: $(OFI_PLUGIN) $(OFI_TEST)
endif
