# The fuzzers. Each tests/fuzz/NAME_fuzz.c is linked twice: with libFuzzer for `make fuzz`, and with
# replay.c, by any compiler, as fuzz_NAME_test.

FUZZ_NAMES := $(patsubst tests/fuzz/%_fuzz.c,%,$(wildcard tests/fuzz/*_fuzz.c))
FUZZ_NAMES := $(filter-out $(if $(GRPC_ABSENT),grpc) $(if $(HTTP_ABSENT),http) \
	$(if $(TLS_ABSENT),psk) $(if $(RDMA_ABSENT),rdma) $(if $(OFI_ABSENT),ofi) \
	$(if $(CUDA_ABSENT),cuda),$(FUZZ_NAMES))
FUZZERS ?= $(FUZZ_NAMES)
FUZZ_SECONDS ?= 1200
FUZZ_CC ?= clang
FUZZ_BUILD ?= build-fuzz

FUZZ_OBJECTS := $(call objects,$(wildcard tests/fuzz/*.c tests/fuzz/*/*.c))
FUZZ_REPLAYS := $(FUZZ_NAMES:%=$(BUILD)/tests/fuzz/fuzz_%_test)
# $(call fuzz_programs,NAMES) are both programs of each.
fuzz_programs = $(1:%=$(BUILD)/tests/fuzz/%_fuzz) $(1:%=$(BUILD)/tests/fuzz/fuzz_%_test)
wrapped = $(1:%=-Wl,--wrap=%)
FUZZ_BULK_SERVICE := $(call objects,$(SUPPORT_GEN)/bulk_service.shunt.c)

$(FUZZ_OBJECTS): private PART_FLAGS += $(TEST_FLAGS) -I$(CODEC_TEST_GEN)
$(FUZZ_OBJECTS): | $(SUPPORT_HEADER) $(CODEC_TEST_HEADERS)
$(call objects,tests/fuzz/idl_fuzz.c): private PART_FLAGS += -iquote compiler

$(call fuzz_programs,idl): $(filter-out %/main.o %/allocate.o,$(COMPILER_OBJECTS))
$(call fuzz_programs,message): $(CORPUS_OBJECTS) \
	$(call objects,$(filter-out %/versions.shunt.c,$(CODEC_TEST_SCHEMAS:=.shunt.c)))
$(call fuzz_programs,address settings): \
	$(call objects,$(wildcard runtime/base/*.c runtime/process/*.c runtime/sched/*.c))
$(call fuzz_programs,address): $(call objects,runtime/wireup/address.c runtime/wireup/lookup.c)
$(call fuzz_programs,json descriptor hello frames shm grpc rdma ofi cuda): $(LIBRARY_OBJECTS)
$(call fuzz_programs,message hello frames shm grpc): $(FUZZ_BULK_SERVICE)
$(call fuzz_programs,hello frames shm grpc): \
	$(call objects,tests/fuzz/worker.c $(wildcard tests/fuzz/calls/*.c))
$(call fuzz_programs,hello frames shm grpc): private PART_LIBS += \
	$(call wrapped,shunt_now connect region_create region_accept)
$(call fuzz_programs,grpc): private PART_LIBS += $(GRPC_LIBS)
$(call fuzz_programs,grpc): | $(GRPC_PLUGIN)
$(call objects,tests/fuzz/grpc_fuzz.c): private PART_FLAGS += $(GRPC_FLAGS)
$(call fuzz_programs,http): $(call objects,transports/http/plugin.c) $(LLHTTP_OBJECTS)
$(call fuzz_programs,psk): $(call objects,transports/tls/psk.c)
$(call fuzz_programs,psk): private PART_LIBS += $(TLS_LIBS)
$(call objects,tests/fuzz/psk_fuzz.c): private PART_FLAGS += -Itransports $(TLS_FLAGS)

plugin_rig_objects = $(call objects,$(1:%=tests/fuzz/plugins/%.c))

$(call plugin_rig_objects,mock_%) $(call objects,tests/fuzz/cuda_fuzz.c): \
	private PART_FLAGS += -Itransports $(OFI_FLAGS) $(CUDA_FLAGS)
$(call fuzz_programs,rdma ofi cuda): $(call objects,tests/fuzz/worker.c) \
	$(call plugin_rig_objects,plugin_rig packets ends first_lane pieces)
$(call fuzz_programs,rdma ofi cuda): private PART_LIBS += $(call wrapped,shunt_now getrandom)
$(call fuzz_programs,rdma ofi): $(call plugin_rig_objects,host_memory device_clock)
$(call fuzz_programs,rdma ofi): private PART_LIBS += $(call wrapped,clock_gettime sched_yield usleep)
$(call fuzz_programs,rdma): $(call plugin_rig_objects,mock_device mock_keys mock_queues mock_cm) \
	$(call objects,$(filter-out %/routes.c %/neighbours.c,\
		$(wildcard transports/rdma/*.c transports/rdma/*/*.c)))
$(call fuzz_programs,rdma): private PART_LIBS += $(RDMA_LIBS) \
	$(call wrapped,getifaddrs freeifaddrs if_nametoindex memlock_limit)
$(call fuzz_programs,ofi): $(call plugin_rig_objects,mock_fabric) \
	$(call objects,$(wildcard transports/ofi/*.c))
$(call fuzz_programs,ofi): private PART_LIBS += $(OFI_LIBS) \
	$(call wrapped,ofi_library_load ofi_signals_save ofi_signals_restore)
$(call fuzz_programs,cuda): $(CUDA_STANDIN) \
	$(call objects,$(wildcard transports/cuda/*.c transports/cuda/ipc/*.c))
$(call fuzz_programs,cuda): private PART_LIBS += $(CUDA_LIBS) $(call wrapped,own_process) \
	-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../gpu/standin'

FUZZ_TOOL_OBJECTS := $(call objects,$(addprefix tests/fuzz/,json_fuzz.c descriptor_fuzz.c tool.c))
$(FUZZ_TOOL_OBJECTS): private PART_FLAGS += $(TOOL_FLAGS) $(TOOL_TEST_FLAGS)
$(FUZZ_TOOL_OBJECTS): | $(SERVICE_HEADERS) $(MIRROR_HEADERS) $(WELL_KNOWN_HEADERS)
$(call fuzz_programs,json): $(call objects,$(MIRROR_HEADERS:.h=.c) $(WELL_KNOWN_HEADERS:.h=.c))
$(call fuzz_programs,json descriptor): $(call objects,tests/fuzz/tool.c \
	tools/common/schemas/file_set.c $(wildcard tools/common/cli/*.c tools/common/messages/*.c))
$(call fuzz_programs,json descriptor): private PART_LIBS += -Wl,--wrap=errx \
	$$($(PKG_CONFIG) --libs json-c)

$(BUILD)/tests/fuzz/%_fuzz: $(BUILD)/obj/tests/fuzz/%_fuzz.o
	$(call step,LINK)
	$(Q)$(LINK) -fsanitize=fuzzer $^ $(PART_LIBS) $(LIBRARY_LIBS) -lm -o $@

$(FUZZ_REPLAYS): $(BUILD)/tests/fuzz/fuzz_%_test: $(BUILD)/obj/tests/fuzz/%_fuzz.o $(HARNESS) \
		$(call objects,tests/fuzz/replay.c runtime/base/error.c)
	$(call step,LINK)
	$(Q)$(LINK) $^ $(PART_LIBS) $(LIBRARY_LIBS) -lcunit -lm -o $@

# The code that may see a ring reports each load, so that ring.c can rewrite it between two.
RING_READERS := $(addprefix runtime/,wire conn bulk rpc client server) transports/shm
$(call objects,$(wildcard $(RING_READERS:=/*.c))): \
	private PART_FLAGS += $(if $(findstring fuzzer,$(CFLAGS)),-fsanitize-coverage=trace-loads)
$(call fuzz_programs,json descriptor rdma ofi cuda): $(call objects,tests/fuzz/ignore_load.c)
$(call fuzz_programs,json descriptor rdma ofi cuda): private PART_LIBS += \
	$(foreach size,1 2 4 8 16,-Wl,--defsym=__sanitizer_cov_load$(size)=ignore_load)

.PHONY: fuzz fuzzers
fuzzers: packages-test packages-lint
	$(Q)$(MAKE) $(PARALLEL) CC=$(FUZZ_CC) BUILD=$(FUZZ_BUILD) SANITIZE=address,undefined \
		CFLAGS='-O1 -g -fsanitize=fuzzer-no-link' $(FUZZERS:%=$(FUZZ_BUILD)/tests/fuzz/%_fuzz)

fuzz: fuzzers
	$(Q)tests/fuzz/run.sh $(FUZZ_BUILD) $(FUZZ_SECONDS) $(FUZZERS)

TEST_PROGRAMS += $(FUZZ_REPLAYS)
