# The tls plugin. WITH_TLS=1 insists on it and WITH_TLS=0 leaves it out; by default it is built if
# OpenSSL 3 is there. Without it, a program that is given credentials fails and says why.

TLS_PLUGIN := $(BUILD)/lib/shunt/libshunt-tls.so
TLS_NOTE := $(TLS_PLUGIN:.so=.absent)

ifeq ($(WITH_TLS),0)
TLS_ABSENT := WITH_TLS=0 was given
else ifeq ($(shell $(PKG_CONFIG) --atleast-version=3 openssl 2>/dev/null && echo found),)
TLS_ABSENT := pkg-config found no OpenSSL 3; install libssl-dev
endif

.PHONY: tls-plugin
installable: tls-plugin

ifdef TLS_ABSENT
tls-plugin:
	$(if $(filter 1,$(WITH_TLS)),$(error WITH_TLS=1, but $(TLS_ABSENT)))
	@echo 'Left out the tls plugin: $(TLS_ABSENT).'
	$(Q)mkdir -p $(dir $(TLS_NOTE)) && rm -f $(TLS_PLUGIN) && echo '$(TLS_ABSENT)' >$(TLS_NOTE)
else
tls-plugin: $(TLS_PLUGIN)
$(BUILD)/obj/transports/tls/%.o: private PART_FLAGS += $(shell $(PKG_CONFIG) --cflags openssl)
endif

$(TLS_PLUGIN): $(call objects,$(wildcard transports/tls/*.c))
	$(call step,LD)
	$(Q)rm -f $(TLS_NOTE)
	$(Q)$(LINK) -shared $^ $$($(PKG_CONFIG) --libs openssl) -o $@

$(BUILD)/tests/conformance/tls_test $(BUILD)/tests/runtime/secrecy_test: private PART_LIBS += -lcrypto

# make test-tls runs the conformance suite over TLS on tcp, which the environment alone turns on.
.PHONY: test-tls run-test-tls
test-tls: packages-test
	$(Q)$(MAKE) $(PARALLEL) run-test-tls

TESTS_UNDER_TLS = $(call chosen,$(filter-out %/tls_test %/plaintext_test,$(CONFORMANCE_TESTS)))

run-test-tls: all $(TESTS_UNDER_TLS)
	$(Q)umask 077 && openssl rand -hex 32 >$(BUILD)/test.psk
	$(Q)SHUNT_PSK_FILE=$(abspath $(BUILD))/test.psk CONFORMANCE_LANES=tcp tests/run.sh $(TESTS_UNDER_TLS)
