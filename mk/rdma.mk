# The rdma plugin, and its tests.

RDMA_NEEDS := libibverbs librdmacm libnl-route-3.0
RDMA_MISSING := $(strip $(foreach name,$(RDMA_NEEDS),$(call unless_found,--exists $(name),$(name))))
ifneq ($(RDMA_MISSING),)
RDMA_LACKS := pkg-config found no $(RDMA_MISSING); install libibverbs-dev, librdmacm-dev and \
	libnl-route-3-dev
endif
RDMA_LIBS = $(shell $(PKG_CONFIG) --libs $(RDMA_NEEDS))
$(eval $(call plugin,rdma,RDMA))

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

.PHONY: rdma-test-programs
rdma-test-programs: $(RDMA_PLUGIN) tls-plugin cuda-plugin cuda-standin $(RDMA_GUEST_TESTS) \
	$(RDMA_PAIR_TESTS) $(CONFORMANCE_TESTS)

# make bench-rdma [ROUNDS=40] [UCX_PERFTEST=PATH] counts and times the RC lane in the guest.
.PHONY: bench-rdma run-bench-rdma
bench-rdma: packages-bench packages-rdma fetch-ucx
	$(Q)$(MAKE) $(PARALLEL) run-bench-rdma

run-bench-rdma: $(BUILD)/bin/shunt-bench $(RDMA_PLUGIN)
	$(Q)tests/rdma/rig/guest.sh $(BUILD) $(COMPARE) rdma --rdma-host 10.77.0.1 --seconds 0.3
