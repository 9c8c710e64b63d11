# The tls plugin. Without it, a program that is given credentials fails and says why.

TLS_LACKS := $(call unless_found,--atleast-version=3 openssl,pkg-config found no OpenSSL 3; install \
	libssl-dev)
TLS_FLAGS = $(shell $(PKG_CONFIG) --cflags openssl)
TLS_LIBS = $(shell $(PKG_CONFIG) --libs openssl)
$(eval $(call plugin,tls,TLS))

$(BUILD)/tests/conformance/tls_test $(addprefix $(BUILD)/tests/transports/tls/,credentials_test reload_test): \
	private PART_LIBS += -lcrypto

# make test-tls runs the conformance suite over TLS on tcp, which the environment alone turns on.
.PHONY: test-tls run-test-tls
test-tls: packages-test
	$(Q)$(MAKE) $(PARALLEL) run-test-tls

TESTS_UNDER_TLS = $(call chosen,$(filter-out %/tls_test %/plaintext_test,$(CONFORMANCE_TESTS)))

run-test-tls: all $(TESTS_UNDER_TLS) $(BUILD)/test.psk
	$(Q)SHUNT_PSK_FILE=$(abspath $(BUILD))/test.psk CONFORMANCE_LANES=tcp tests/run.sh $(TESTS_UNDER_TLS)

$(BUILD)/tests/rdma/older_peers_unit_test: private PART_LIBS += \
	-Wl,--wrap=fields_add_number,--wrap=fields_get_number

# make test-tls-rdma runs the programs with the most streams and bulk over TLS on rdma, in the RDMA rig.
.PHONY: test-tls-rdma run-test-tls-rdma
test-tls-rdma: packages-rdma
	$(Q)$(MAKE) $(PARALLEL) run-test-tls-rdma

TESTS_UNDER_TLS_ON_RDMA = $(call chosen,$(patsubst %,$(BUILD)/tests/conformance/%_test,\
	calls streams drain bulk_streams bulk_reads bulk_interruptions))

run-test-tls-rdma: rdma-plugin tls-plugin $(TESTS_UNDER_TLS_ON_RDMA) $(BUILD)/test.psk
	$(Q)tests/rdma/rig/guest.sh $(BUILD) env SHUNT_PSK_FILE=$(abspath $(BUILD))/test.psk TEST_JOBS=1 \
		tests/run.sh $(TESTS_UNDER_TLS_ON_RDMA)

$(BUILD)/test.psk:
	$(Q)mkdir -p $(@D) && umask 077 && openssl rand -hex 32 >$@
