# The rdma plugin, and its tests.

RDMA_NEEDS := libibverbs librdmacm libnl-route-3.0
RDMA_MISSING := $(strip $(foreach name,$(RDMA_NEEDS),$(call unless_found,--exists $(name),$(name))))
ifneq ($(RDMA_MISSING),)
RDMA_LACKS := pkg-config found no $(RDMA_MISSING); install libibverbs-dev, librdmacm-dev and \
	libnl-route-3-dev
endif
RDMA_LIBS = $(shell $(PKG_CONFIG) --libs $(RDMA_NEEDS))
$(eval $(call plugin,rdma,RDMA))

# A program's name says where it runs. Each has guests of its own, and may leave them in any state.
#   NAME_test.c        in one guest
#   NAME_pair_test.c   in two: with the argument "serve" on the server, and the tests on the client
#   NAME_iwarp_test.c  in one guest, on soft-iWARP alone; likewise NAME_iwarp_pair_test.c
#   NAME_unit_test.c   in one guest, and linked with the library's objects, so it may reach inside
RDMA_TESTS := $(filter-out $(TOPOLOGY_TEST),$(call programs_in,tests/rdma))
RDMA_PAIR_TESTS := $(filter %pair_test %/rails_test,$(RDMA_TESTS))
RDMA_GUEST_TESTS := $(filter-out $(RDMA_PAIR_TESTS),$(RDMA_TESTS))
RDMA_UNIT_TESTS := $(filter %_unit_test %/keys_test,$(RDMA_TESTS))

$(call objects,$(wildcard tests/rdma/*.c)): private PART_FLAGS += $(TEST_FLAGS)
$(call objects,$(wildcard tests/rdma/*.c)): | $(SUPPORT_HEADER)

$(BUILD)/obj/tests/rdma/support.a: $(call objects,$(filter-out %_test.c,$(wildcard tests/rdma/*.c)))
	$(call step,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

RDMA_TEST_SUPPORT := $(BUILD)/obj/tests/rdma/support.a $(BUILD)/obj/tests/support.a

$(filter-out $(RDMA_UNIT_TESTS),$(RDMA_TESTS)): $(BUILD)/%: $(BUILD)/obj/%.o $(RDMA_TEST_SUPPORT) \
		$(SHARED_LIBRARY)
	$(call link_test,-libverbs -lrdmacm -ldl)

$(RDMA_UNIT_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(RDMA_TEST_SUPPORT) $(LIBRARY_OBJECTS)
	$(call step,LINK)
	$(Q)$(LINK) $^ $(PART_LIBS) $(LIBRARY_LIBS) -libverbs -lrdmacm -lcunit -o $@

.PHONY: rdma-test-programs
rdma-test-programs: $(RDMA_PLUGIN) tls-plugin cuda-plugin cuda-standin $(RDMA_TESTS) \
	$(CONFORMANCE_TESTS)

.PHONY: nic-check-programs
nic-check-programs: $(RDMA_PLUGIN) $(SHUNT_TOOL) $(BUILD)/bin/shunt-bench tls-plugin cuda-plugin \
	cuda-standin $(call chosen,$(CONFORMANCE_TESTS))

# make bench-rdma [ROUNDS=40] [UCX_PERFTEST=PATH] counts and times the RC lane in the guest.
.PHONY: bench-rdma run-bench-rdma
bench-rdma: packages-bench packages-rdma fetch-ucx
	$(Q)$(MAKE) $(PARALLEL) run-bench-rdma

run-bench-rdma: $(BUILD)/bin/shunt-bench $(RDMA_PLUGIN)
	$(Q)tests/rdma/rig/guest.sh $(BUILD) $(COMPARE) rdma --rdma-host 10.77.0.1 --seconds 0.3
