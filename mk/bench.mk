# make bench [GROUPS='shm tcp'] [ROUNDS=40] [UCX_PERFTEST=PATH] [PLOTS=docs]

ROUNDS ?= 40
PLOTS ?= $(BUILD)/bench
UCX_FOLDER := $(abspath $(BUILD))/ucx
UCX_PERFTEST ?= $(or $(wildcard $(UCX_FOLDER)/bin/ucx_perftest),ucx_perftest)
COMPARE = env PYTHON=$(PYTHON) python3 -B bench/compare $(BUILD) --rounds $(ROUNDS) --ucx $(UCX_PERFTEST)

FLOORS := $(BUILD)/bench/calls-floor $(BUILD)/bench/bulk-floor

$(FLOORS): $(BUILD)/bench/%-floor: $(BUILD)/obj/bench/floors/%.o $(call objects,bench/bare.c)
	$(call step,LINK)
	$(Q)$(LINK) $^ -o $@

PEERS_GEN := $(GEN)/bench/peers
PEERS_HEADERS := $(PEERS_GEN)/echo.grpc.pb.h $(PEERS_GEN)/echo.capnp.h
PEERS_FLAGS := -std=c++17 -isystem $(PEERS_GEN)
# A peer whose library is missing is left out, and the comparison says so.
has_package = $(shell $(PKG_CONFIG) --exists $(1) && echo yes)
PEERS = $(if $(call has_package,grpc++),$(BUILD)/bench/grpc-echo) \
	$(if $(call has_package,capnp-rpc),$(BUILD)/bench/capnp-echo)

$(PEERS_GEN)/echo.grpc.pb.h: bench/peers/echo.proto
	$(call step,PROTOC)
	$(Q)protoc -I $(<D) --cpp_out=$(@D) --grpc_out=$(@D) \
		--plugin=protoc-gen-grpc=$$(command -v grpc_cpp_plugin) $<

$(PEERS_GEN)/echo.capnp.h: bench/peers/echo.capnp
	$(call step,CAPNP)
	$(Q)capnp compile --src-prefix=$(<D) -oc++:$(@D) $<

PEER_PARTS := bench/peers/peer.cc bench/peers/peer.h $(call objects,bench/bare.c)
build_peer = $(CXX) $(PEERS_FLAGS) -O2 -DNDEBUG -Wall -Wextra $(if $(WERROR),-Werror) -pthread \
	$(filter-out %.h,$^) $(addprefix $(PEERS_GEN)/,$(1)) $$($(PKG_CONFIG) --libs $(2)) -o $@

$(BUILD)/bench/grpc-echo: bench/peers/with_grpc.cc $(PEER_PARTS) $(PEERS_GEN)/echo.grpc.pb.h
	$(call step,CXX)
	$(Q)$(call build_peer,echo.pb.cc echo.grpc.pb.cc,grpc++ protobuf)

$(BUILD)/bench/capnp-echo: bench/peers/with_capnp.cc $(PEER_PARTS) $(PEERS_GEN)/echo.capnp.h
	$(call step,CXX)
	$(Q)$(call build_peer,echo.capnp.c++,capnp-rpc)

.PHONY: bench fetch-ucx bench-programs run-bench
fetch-ucx:
	$(if $(filter file,$(origin UCX_PERFTEST)),$(Q)scripts/fetch-ucx.sh $(UCX_FOLDER))

bench: packages-bench fetch-ucx
	$(Q)$(MAKE) $(PARALLEL) run-bench

bench-programs: $(BUILD)/bin/shunt-bench $(FLOORS) tls-plugin grpc-plugin python \
		$(GEN)/bench/python/sink_pb2.py
	$(Q)$(MAKE) -s $(FLOORS) $(PEERS)

run-bench: bench-programs
	$(Q)mkdir -p $(PLOTS) && $(COMPARE) $(GROUPS) --plots $(PLOTS)

# make check-instructions fails if a call takes more instructions than bench/instructions/budgets says.
COUNTED_OBJECT := $(call objects,bench/instructions/calls.c)

$(COUNTED_OBJECT): private PART_FLAGS += -Iruntime -I$(GEN)/idl/shunt
$(COUNTED_OBJECT): | $(BENCH_HEADER)

$(BUILD)/bench/count-calls: $(COUNTED_OBJECT) $(call objects,$(BENCH_HEADER:.h=.c)) $(STATIC_LIBRARY)
	$(call step,LINK)
	$(Q)$(LINK) $^ $(LIBRARY_LIBS) -o $@

.PHONY: check-instructions
check-instructions: $(BUILD)/bench/count-calls
	$(Q)bench/instructions/check.sh $< "$$($(CC) -dumpmachine) $$($(CC) -dumpversion) $(CFLAGS)"

# make check-bench runs every quick comparison for a moment, to show that it still works.
.PHONY: check-bench
check-bench: bench-programs
	$(Q)PYTHON=$(PYTHON) python3 -B bench/compare $(BUILD) shm unix-peers tcp-64 bulk sizes depths \
		full background threads bytes goodput pool method fairness crowd pages overlap grpc python \
		--rounds 2 --seconds 0.005 --ucx $(UCX_PERFTEST) \
		--plots $(BUILD)/bench >$(BUILD)/bench/check.txt
	$(Q)! grep -E 'left out|not measured|not drawn' $(BUILD)/bench/check.txt
	@echo 'The comparison ran with every peer. No figure is judged here.'
