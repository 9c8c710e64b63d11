# The grpc plugin. Without it, a server refuses gRPC clients and a channel cannot call gRPC servers.

GRPC_LACKS := $(call unless_found,'libnghttp2 >= 1.43' zlib,pkg-config found no nghttp2 1.43 or no \
	zlib; install libnghttp2-dev and zlib1g-dev)
GRPC_FLAGS = $(shell $(PKG_CONFIG) --cflags libnghttp2 zlib)
GRPC_LIBS = $(shell $(PKG_CONFIG) --libs libnghttp2 zlib) -lresolv
$(eval $(call plugin,grpc,GRPC))

# make test-grpc-lane runs the conformance suite between two Shunt ends that speak gRPC.
.PHONY: test-grpc-lane run-test-grpc-lane
test-grpc-lane: packages-test
	$(Q)$(MAKE) $(PARALLEL) run-test-grpc-lane

TESTS_ON_GRPC = $(call chosen,$(filter-out %/plaintext_test,$(CONFORMANCE_TESTS)))
run-test-grpc-lane: all $(TESTS_ON_GRPC)
	$(Q)CONFORMANCE_LANES=grpc tests/run.sh $(TESTS_ON_GRPC)

GRPC_TESTS := $(call programs_in,tests/transports/grpc)
$(GRPC_TESTS): $(call objects,$(addprefix tests/transports/grpc/,http2_peer.c libraries.c))
$(GRPC_TESTS): private PART_LIBS += $(if $(GRPC_ABSENT),,$(GRPC_LIBS))
$(call objects,tests/transports/grpc/libraries.c): \
	private PART_FLAGS += $(if $(GRPC_ABSENT),-DWITHOUT_GRPC,$(GRPC_FLAGS))
$(BUILD)/tests/transports/grpc/bad_servers_test: private PART_LIBS += -lcrypto
