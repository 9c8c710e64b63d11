# make test-rdma runs the conformance suite and the rdma plugin's own tests on Soft-RoCE in QEMU, and
# a selection on soft-iWARP and on each profile of the verbs shim. On a machine that has an RDMA
# device it runs the suite alone, on that. make test-rdma-all runs everything on each, in QEMU.
# Both take TESTS='calls_test ...', and ON='siw mlx5 ...' for all programs on just those.

.PHONY: test-rdma test-rdma-all run-rdma-tests
test-rdma: packages-rdma
	$(Q)$(MAKE) $(PARALLEL) run-rdma-tests

test-rdma-all: packages-rdma-all
	$(Q)$(MAKE) $(PARALLEL) run-rdma-tests RIG_FULL=1

run-rdma-tests: rdma-test-programs shunt-tool
	$(Q)tests/rdma/rig/suite.sh $(BUILD) '$(call chosen,$(CONFORMANCE_TESTS))' \
		'$(call chosen,$(RDMA_GUEST_TESTS))' '$(call chosen,$(RDMA_PAIR_TESTS))'

# make nic-check PEER=HOST runs the conformance suite on this host's NIC, and measures between the two
# hosts beside perftest. It takes LAUNCHER='srun -N1 -w' in place of ssh, DEVICE=mlx5_0,
# PEER_DEVICE=mlx5_0, REPORT=FILE and TESTS. The report names any of its own packages that it lacked.
REPORT ?= $(BUILD)/nic-check.txt
LAUNCHER ?= ssh

.PHONY: nic-check
nic-check: $(if $(PEER),packages-test)
	$(if $(PEER),,$(error Name the other host: make nic-check PEER=HOST))
	$(Q)scripts/install-packages.sh nic-check || :
	$(Q)$(MAKE) $(PARALLEL) nic-check-programs
	$(Q)python3 -B scripts/nic-check/nic_check.py $(BUILD) '$(PEER)' --launcher='$(LAUNCHER)' \
		--report='$(REPORT)' $(DEVICE:%=--device=%) $(PEER_DEVICE:%=--peer-device=%) \
		$(call chosen,$(CONFORMANCE_TESTS))
