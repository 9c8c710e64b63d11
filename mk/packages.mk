# make packages-GROUP installs the missing packages of a group in scripts/install-packages.sh.
# A goal that depends on one does its work in a sub-make, which then detects what was installed.

PACKAGE_GROUPS := build python test torch conformance grpc grpc-official rdma nic-check rdma-all lint bench package

.PHONY: $(PACKAGE_GROUPS:%=packages-%)
$(PACKAGE_GROUPS:%=packages-%): packages-%:
	$(Q)scripts/install-packages.sh $*
