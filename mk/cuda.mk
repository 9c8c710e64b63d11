# The cuda plugin, and its tests. It needs only cuda.h, and loads the driver at run time.

# The last is where scripts/fetch-cuda-header.sh puts it.
CUDA_FOLDERS := $(addsuffix /include,$(CUDA_HOME) $(CUDA_PATH) /usr/local/cuda /opt/cuda /usr \
	build-cuda/targets/x86_64-linux)
CUDA_INCLUDE ?= $(patsubst %/cuda.h,%,$(firstword $(wildcard $(CUDA_FOLDERS:=/cuda.h))))
CUDA_HEADER_VERSION := $(shell sed -n 's/^.define CUDA_VERSION //p' '$(CUDA_INCLUDE)/cuda.h' 2>/dev/null)
CUDA_FLAGS := $(addprefix -isystem ,$(filter-out /usr/include,$(CUDA_INCLUDE)))
CUDA_LIBS := -ldl
TIDY_FLAGS += $(CUDA_FLAGS)

ifeq ($(CUDA_HEADER_VERSION),)
CUDA_LACKS := cuda.h was not found; install the CUDA toolkit, or name its folder in CUDA_INCLUDE
else ifneq ($(shell test $(CUDA_HEADER_VERSION) -ge 12030 || echo old),)
CUDA_LACKS := $(CUDA_INCLUDE)/cuda.h is older than CUDA 12.3; name a newer one in CUDA_INCLUDE
endif
$(eval $(call plugin,cuda,CUDA))

.PHONY: cuda-standin print-cuda-include
print-cuda-include:
	@echo '$(CUDA_INCLUDE)'

# ---- The stand-in for libcuda.so.1. CUDA_STANDIN is empty without cuda.h. ----

CUDA_STANDIN := $(if $(CUDA_ABSENT),,$(BUILD)/tests/gpu/standin/libcuda.so.1)
cuda-standin: $(CUDA_STANDIN)

$(BUILD)/obj/tests/gpu/standin/%.o: private PART_FLAGS += $(CUDA_FLAGS) -fPIC -fvisibility=hidden

$(BUILD)/tests/gpu/standin/libcuda.so.1: $(call objects,$(wildcard tests/gpu/standin/*.c))
	$(call step,LD)
	$(Q)$(LINK) -shared -Wl,-soname,libcuda.so.1 -Wl,-z,nodelete $^ -ldl -o $@

test-programs: cuda-standin

# ---- The kvcache example on a GPU. It is linked against the stand-in, and runs on the driver. ----

GPU_EXAMPLES := $(addprefix $(BUILD)/examples/kvcache/gpu_,client server)

$(call objects,examples/kvcache/device_cuda.c): private PART_FLAGS += $(CUDA_FLAGS)

$(GPU_EXAMPLES): $(BUILD)/examples/kvcache/gpu_%: $(BUILD)/obj/examples/kvcache/%.o \
		$(call objects,$(addprefix examples/kvcache/,cache.c model.c device_cuda.c) \
		examples/common/common.c $(GEN)/examples/kvcache/kvcache.shunt.c) \
		$(SHARED_LIBRARY) $(CUDA_STANDIN) | cuda-plugin
	$(call step,LINK)
	$(Q)$(LINK) $^ -Wl,-rpath,'$$ORIGIN/../../lib' -o $@

examples $(BUILD)/tests/programs/bulk_examples_test: | $(if $(CUDA_ABSENT),,$(GPU_EXAMPLES))

# ---- Tests ----

GPU_SERVICE_HEADER := $(GEN)/tests/gpu/gpu_service.shunt.h
GPU_SERVICE_OBJECT := $(call objects,$(GPU_SERVICE_HEADER:.h=.c))
GPU_TEST_FLAGS := $(CUDA_FLAGS) -I$(GEN)/tests/gpu
GPU_TEST_OBJECTS := $(call objects,$(wildcard tests/gpu/*.c))
GPU_TESTS := $(call programs_in,tests/gpu)
GPU_TESTS_WITHOUT_HEADER := $(BUILD)/tests/gpu/ipc_access_test $(BUILD)/tests/gpu/loading_test
GPU_BENCH := $(BUILD)/tests/gpu/gpu-bench
# The programs take the stand-in if it lies beside them, and else the machine's driver. Unlike a
# RUNPATH, an RPATH also serves the plugin's dlopen().
GPU_RPATH := -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../../lib:$$ORIGIN/standin'

$(GPU_TEST_OBJECTS): private PART_FLAGS += $(TEST_FLAGS) $(GPU_TEST_FLAGS)
$(GPU_TEST_OBJECTS): | $(SUPPORT_HEADER) $(GPU_SERVICE_HEADER)
GENERATED_HEADERS += $(GPU_SERVICE_HEADER)
TIDY_FLAGS += $(GPU_TEST_FLAGS)

$(GPU_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/obj/tests/support.a $(SHARED_LIBRARY) \
		| cuda-plugin cuda-standin
	$(call step,LINK)
	$(Q)$(LINK) $(filter %.o,$^) $(filter-out %.o,$^) $(GPU_RPATH) -lcunit -ldl -o $@

$(filter-out $(GPU_TESTS_WITHOUT_HEADER),$(GPU_TESTS)): $(GPU_SERVICE_OBJECT) $(CUDA_STANDIN) \
	$(call objects,tests/gpu/test_memory.c tests/gpu/gpu_service.c)
$(BUILD)/tests/gpu/ipc_access_test: $(call objects,transports/cuda/ipc/ipc_access.c)
$(BUILD)/tests/gpu/plugin_test: $(call objects,$(wildcard transports/cuda/*.c transports/cuda/ipc/*.c))

$(GPU_BENCH): $(call objects,tests/gpu/bench.c) $(GPU_SERVICE_OBJECT) $(SHARED_LIBRARY) $(CUDA_STANDIN)
	$(call step,LINK)
	$(Q)$(LINK) $^ $(GPU_RPATH) -ldl -o $@

ifdef CUDA_ABSENT
TEST_PROGRAMS += $(GPU_TESTS_WITHOUT_HEADER)
UNTIDIED := transports/cuda/% tests/gpu/% tests/fuzz/cuda_fuzz.c examples/kvcache/device_cuda.c
else
TEST_PROGRAMS += $(GPU_TESTS)
test-programs: $(GPU_BENCH)
endif

# ---- make gpu-bundle packs them for a machine that has only the driver; test-gpu runs them. ----

GPU_BUNDLE := $(BUILD)/shunt-gpu-bundle

.PHONY: gpu-bundle test-gpu pack-gpu-bundle
gpu-bundle: packages-test
	$(Q)$(MAKE) $(PARALLEL) WITH_CUDA=1 pack-gpu-bundle

test-gpu: gpu-bundle
	$(Q)$(GPU_BUNDLE)/run tests

pack-gpu-bundle: cuda-plugin tls-plugin $(if $(CUDA_ABSENT),,$(GPU_TESTS) $(GPU_BENCH) $(PLAIN_BENCH))
	$(Q)rm -rf $(GPU_BUNDLE)
	$(Q)install -D tests/gpu/run-bundle.sh $(GPU_BUNDLE)/run
	$(Q)install -D -t $(GPU_BUNDLE)/tests tests/run.sh
	$(Q)install -D -t $(GPU_BUNDLE)/tests/gpu $(GPU_TESTS) $(GPU_BENCH)
	$(Q)install -D -t $(GPU_BUNDLE)/bin $(PLAIN_BENCH)
	$(Q)install -D -t $(GPU_BUNDLE)/lib/shunt $(CUDA_PLUGIN) $(if $(TLS_ABSENT),,$(TLS_PLUGIN))
	$(Q)install -t $(GPU_BUNDLE)/lib $(BUILD)/lib/$(SONAME) $$($(CC) -print-file-name=libcunit.so.1)
	$(call pack_python,$(GPU_BUNDLE))
	$(Q)tar -C $(BUILD) -czf $(GPU_BUNDLE).tar.gz $(notdir $(GPU_BUNDLE))
	@echo 'Packed $(GPU_BUNDLE).tar.gz. Unpack it beside a GPU and start $(notdir $(GPU_BUNDLE))/run.'
