# make soak [SEED=1] [FAULTS=10000] [PART=1000] [LANES='shm tcp ...'] inflicts faults on peers under
# load, in parts with consecutive seeds. make soak-rdma [FAULTS=20] does so on Soft-RoCE in QEMU.

SOAK := $(BUILD)/tests/soak/soak
SOAK_GEN := $(GEN)/tests/soak
SOAK_HEADER := $(SOAK_GEN)/soak.shunt.h
SOAK_OBJECTS := $(call objects,$(wildcard tests/soak/*.c tests/soak/*/*.c) $(SOAK_HEADER:.h=.c))
SOAK_LIBRARY := $(BUILD)/tests/soak/peer.so
SOAK_PYTHON_PEER := $(BUILD)/tests/soak/python-peer

$(SOAK_OBJECTS): private PART_FLAGS += $(TEST_FLAGS) -I$(SOAK_GEN) -fPIC
$(SOAK_OBJECTS): | $(SOAK_HEADER)

$(SOAK): $(SOAK_OBJECTS) $(HARNESS) $(call objects,tests/support/namespaces.c) $(SHARED_LIBRARY)
	$(link_test)

$(SOAK_LIBRARY): $(call objects,tests/soak/peers/peer.c tests/soak/peers/job.c)
	$(call step,LD)
	$(Q)$(LINK) -shared $^ -o $@

# With PYTHONMALLOC, Python's objects count as heap in use. Compiled modules make a restart cheap.
$(SOAK_PYTHON_PEER): mk/soak.mk | python $(SOAK_LIBRARY) $(SOAK_GEN)/soak_pb2.py
	$(call step,GEN)
	$(Q)printf '%s\n' '#!/bin/sh' \
		'export PYTHONPATH=$(abspath $(BUILD)/python):$(abspath $(SOAK_GEN)) PYTHONMALLOC=malloc' \
		'export PYTHONPYCACHEPREFIX=$(abspath $(@D))/bytecode PYTHONDONTWRITEBYTECODE=' \
		'export SOAK_LIBRARY=$(abspath $(SOAK_LIBRARY))' \
		'exec $(PYTHON) $(abspath tests/soak/python/soak_peer.py) "$$@"' >$@
	$(Q)chmod +x $@

.PHONY: soak soak-programs run-soak soak-rdma run-soak-rdma
soak: packages-test
	$(Q)$(MAKE) $(PARALLEL) run-soak

soak-rdma: packages-rdma
	$(Q)$(MAKE) $(PARALLEL) run-soak-rdma

soak-programs: $(SOAK) $(SOAK_PYTHON_PEER) plugins shunt-tool

run-soak: soak-programs
	$(Q)$(SOAK) $(or $(SEED),1) $(or $(FAULTS),10000) $(or $(PART),1000) $(LANES)

run-soak-rdma: $(SOAK) $(RDMA_PLUGIN) shunt-tool
	$(Q)tests/rdma/rig/guest.sh $(BUILD) $(SOAK) $(or $(SEED),1) $(or $(FAULTS),20) \
		$(or $(PART),1000) rdma

# The whole suite builds it, so that it cannot rot, but does not run it.
test-programs: $(if $(TESTS),,$(SOAK))

GENERATED_HEADERS += $(SOAK_HEADER)
TIDY_FLAGS += -I$(SOAK_GEN)
