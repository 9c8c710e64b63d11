# make test-grpc        Shunt against gRPC's official interop programs, and all of the next
# make test-grpc-quick  against grpcio and grpcurl, and through nginx; it builds no C++ or Go
# They fetch those into GRPC_PEERS, unless an earlier run has. TESTS chooses among the programs.

GRPC_PEERS ?= $(BUILD)/grpc-peers
INTEROP_HEADER := $(GEN)/tests/interop/interop.shunt.h
INTEROP_OBJECTS := $(call objects,$(wildcard tests/interop/*.c))
INTEROP_PROGRAMS := $(BUILD)/tests/interop/client $(BUILD)/tests/interop/server

$(INTEROP_OBJECTS): private PART_FLAGS += -I$(dir $(INTEROP_HEADER))
$(INTEROP_OBJECTS): | $(INTEROP_HEADER)

$(BUILD)/tests/interop/client: $(call objects,tests/interop/cases.c)
$(INTEROP_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o $(SHARED_LIBRARY) \
		$(call objects,tests/interop/common.c $(INTEROP_HEADER:.h=.c))
	$(call step,LINK)
	$(Q)$(LINK) $(filter %.o,$^) $(SHARED_LIBRARY) -Wl,-rpath,'$$ORIGIN/../../lib' -o $@

QUICK_GRPC_TESTS := $(addprefix tests/interop/,grpcio_test grpcurl_test nginx_test bench_test)
# $(call run_grpc_tests,PROGRAMS)
run_grpc_tests = PYTHONDONTWRITEBYTECODE=1 tests/run.sh \
	$(foreach program,$(call chosen,$(1)),'$(program).py $(BUILD) $(GRPC_PEERS)')

.PHONY: test-grpc test-grpc-quick interop-programs
test-grpc: packages-grpc
	$(Q)scripts/fetch-grpc-peers.sh $(GRPC_PEERS) official
	$(Q)$(MAKE) $(PARALLEL) interop-programs python
	$(Q)$(call run_grpc_tests,tests/interop/official_test $(QUICK_GRPC_TESTS))

test-grpc-quick: packages-grpc
	$(Q)scripts/fetch-grpc-peers.sh $(GRPC_PEERS)
	$(Q)$(MAKE) $(PARALLEL) interop-programs
	$(Q)$(call run_grpc_tests,$(QUICK_GRPC_TESTS))

interop-programs: installable $(INTEROP_PROGRAMS) $(BUILD)/examples/hello/server

GENERATED_HEADERS += $(INTEROP_HEADER)
TIDY_FLAGS += -I$(dir $(INTEROP_HEADER))
