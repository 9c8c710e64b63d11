# make test-rdma [TESTS='calls_test ...'] runs the conformance suite and the rdma plugin's own tests
# on Soft-RoCE in QEMU, or the suite alone on this machine's RDMA device if it has one.

.PHONY: test-rdma run-rdma-tests
test-rdma: packages-rdma
	$(Q)$(MAKE) $(PARALLEL) run-rdma-tests

run-rdma-tests: rdma-test-programs
	$(Q)tests/rdma/rig/suite.sh $(BUILD) '$(call chosen,$(CONFORMANCE_TESTS))' \
		'$(call chosen,$(RDMA_GUEST_TESTS))' '$(call chosen,$(RDMA_PAIR_TESTS))'
