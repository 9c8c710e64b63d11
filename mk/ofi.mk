# The ofi plugin. WITH_OFI=1 insists on it and WITH_OFI=0 leaves it out; by default it is built if
# libfabric's headers are there. It loads the library itself, at run time.

OFI_PLUGIN := $(BUILD)/lib/shunt/libshunt-ofi.so
OFI_NOTE := $(OFI_PLUGIN:.so=.absent)

ifeq ($(WITH_OFI),0)
OFI_ABSENT := WITH_OFI=0 was given
else ifeq ($(shell $(PKG_CONFIG) --atleast-version=1.9 libfabric 2>/dev/null && echo found),)
OFI_ABSENT := pkg-config found no libfabric 1.9 or later; install libfabric-dev
endif

.PHONY: ofi-plugin
installable: ofi-plugin

ifdef OFI_ABSENT
ofi-plugin:
	$(if $(filter 1,$(WITH_OFI)),$(error WITH_OFI=1, but $(OFI_ABSENT)))
	@echo 'Left out the ofi plugin: $(OFI_ABSENT).'
	$(Q)mkdir -p $(dir $(OFI_NOTE)) && rm -f $(OFI_PLUGIN) && echo '$(OFI_ABSENT)' >$(OFI_NOTE)
else
ofi-plugin: $(OFI_PLUGIN)
$(BUILD)/obj/transports/ofi/%.o: private PART_FLAGS += $(shell $(PKG_CONFIG) --cflags libfabric)
endif

$(OFI_PLUGIN): $(call objects,$(wildcard transports/ofi/*.c))
	$(call step,LD)
	$(Q)rm -f $(OFI_NOTE)
	$(Q)$(LINK) -shared $^ -ldl -o $@

OFI_TEST := $(BUILD)/tests/ofi/ofi_test

$(BUILD)/obj/tests/ofi/ofi_test.o: private PART_FLAGS += $(TEST_FLAGS)
$(BUILD)/obj/tests/ofi/ofi_test.o: | $(SUPPORT_HEADER)

$(OFI_TEST): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/obj/tests/support.a $(SHARED_LIBRARY)
	$(link_test)

# make test-ofi runs the plugin's own tests and the conformance suite, on libfabric's tcp provider.
# Each process sleeps for a while as libfabric loads, so more run at once than there are cores.
.PHONY: test-ofi run-test-ofi
test-ofi: packages-test
	$(Q)$(MAKE) $(PARALLEL) run-test-ofi

TESTS_ON_OFI = $(call chosen,$(OFI_TEST) $(CONFORMANCE_TESTS))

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
