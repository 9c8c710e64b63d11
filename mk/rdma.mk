# The rdma plugin. WITH_RDMA=1 insists on it and WITH_RDMA=0 leaves it out; by default it is built
# if its libraries are there. A build without it leaves the reason where the plugin would be.

RDMA_NEEDS := libibverbs librdmacm libnl-route-3.0
RDMA_MISSING := $(strip $(foreach name,$(RDMA_NEEDS),\
	$(if $(shell $(PKG_CONFIG) --exists $(name) 2>/dev/null && echo found),,$(name))))
RDMA_PLUGIN := $(BUILD)/lib/shunt/libshunt-rdma.so
RDMA_NOTE := $(RDMA_PLUGIN:.so=.absent)

ifeq ($(WITH_RDMA),0)
RDMA_ABSENT := WITH_RDMA=0 was given
else ifneq ($(RDMA_MISSING),)
RDMA_ABSENT := pkg-config found no $(RDMA_MISSING); install libibverbs-dev, librdmacm-dev and \
	libnl-route-3-dev
endif

.PHONY: rdma-plugin rdma-test-programs
installable: rdma-plugin

ifdef RDMA_ABSENT
rdma-plugin:
	$(if $(filter 1,$(WITH_RDMA)),$(error WITH_RDMA=1, but $(RDMA_ABSENT)))
	@echo 'Left out the rdma plugin: $(RDMA_ABSENT).'
	$(Q)mkdir -p $(dir $(RDMA_NOTE)) && rm -f $(RDMA_PLUGIN) && echo '$(RDMA_ABSENT)' >$(RDMA_NOTE)
else
rdma-plugin: $(RDMA_PLUGIN)
endif

$(RDMA_PLUGIN): $(call objects,$(wildcard transports/rdma/*.c))
	$(call step,LD)
	$(Q)rm -f $(RDMA_NOTE)
	$(Q)$(LINK) -shared $^ $$($(PKG_CONFIG) --libs $(RDMA_NEEDS)) -o $@

# In this order: rdma_test removes a device, and rails_test adds one.
RDMA_GUEST_TESTS := $(addprefix $(BUILD)/tests/rdma/,keys_test reads_test rdma_test)
RDMA_PAIR_TESTS := $(addprefix $(BUILD)/tests/rdma/,pair_test rails_test)
RDMA_KEYS_TEST := $(firstword $(RDMA_GUEST_TESTS))

$(call objects,$(wildcard tests/rdma/*.c)): private PART_FLAGS += $(TEST_FLAGS)
$(call objects,$(wildcard tests/rdma/*.c)): | $(SUPPORT_HEADER)

$(filter-out $(RDMA_KEYS_TEST),$(RDMA_GUEST_TESTS) $(RDMA_PAIR_TESTS)): $(BUILD)/%: \
		$(BUILD)/obj/%.o $(SYSFS_TREE_OBJECT) $(BUILD)/obj/tests/support.a $(SHARED_LIBRARY)
	$(call link_test,-libverbs -ldl)

# This one reaches inside the library, for a worker's host table.
$(RDMA_KEYS_TEST): $(BUILD)/%: $(BUILD)/obj/%.o $(SYSFS_TREE_OBJECT) \
		$(BUILD)/obj/tests/support.a $(LIBRARY_OBJECTS)
	$(call step,LINK)
	$(Q)$(LINK) $^ $(LIBRARY_LIBS) -lcunit -o $@

rdma-test-programs: $(RDMA_PLUGIN) tls-plugin cuda-plugin cuda-standin $(RDMA_GUEST_TESTS) \
	$(RDMA_PAIR_TESTS) $(CONFORMANCE_TESTS)

# make bench-rdma [ROUNDS=40] [UCX_PERFTEST=PATH] counts and times the RC lane in the guest.
.PHONY: bench-rdma run-bench-rdma
bench-rdma: packages-bench packages-rdma fetch-ucx
	$(Q)$(MAKE) $(PARALLEL) run-bench-rdma

run-bench-rdma: $(BUILD)/bin/shunt-bench $(RDMA_PLUGIN)
	$(Q)tests/rdma/rig/guest.sh $(BUILD) $(COMPARE) rdma --rdma-host 10.77.0.1 --seconds 0.3
