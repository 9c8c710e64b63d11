# make soak [SEED=1] [FAULTS=1000] [LANES='shm unix tcp tls'] kills, stops and partitions peers
# under load, for minutes. make soak-rdma [SEED=1] [FAULTS=20] does so on Soft-RoCE in QEMU.

SOAK := $(BUILD)/tests/soak/soak
SOAK_HEADER := $(GEN)/tests/soak/soak.shunt.h
SOAK_OBJECTS := $(call objects,$(wildcard tests/soak/*.c) $(SOAK_HEADER:.h=.c))

$(SOAK_OBJECTS): private PART_FLAGS += -Itests -I$(GEN)/tests/soak
$(SOAK_OBJECTS): | $(SOAK_HEADER)

$(SOAK): $(SOAK_OBJECTS) $(HARNESS) $(call objects,tests/support/namespaces.c) $(SHARED_LIBRARY)
	$(link_test)

.PHONY: soak run-soak soak-rdma run-soak-rdma
soak: packages-test
	$(Q)$(MAKE) $(PARALLEL) run-soak

soak-rdma: packages-rdma
	$(Q)$(MAKE) $(PARALLEL) run-soak-rdma

run-soak: $(SOAK) tls-plugin
	$(Q)$(SOAK) $(or $(SEED),1) $(or $(FAULTS),1000) $(or $(LANES),shm unix tcp tls)

run-soak-rdma: $(SOAK) $(RDMA_PLUGIN)
	$(Q)tests/rdma/rig/guest.sh $(BUILD) $(SOAK) $(or $(SEED),1) $(or $(FAULTS),20) rdma

# The whole suite builds it, so that it cannot rot, but does not run it.
test-programs: $(if $(TESTS),,$(SOAK))

GENERATED_HEADERS += $(SOAK_HEADER)
TIDY_FLAGS += -I$(GEN)/tests/soak
