# The cuda plugin. WITH_CUDA=1 insists on it and WITH_CUDA=0 leaves it out; by default it is built
# if cuda.h is there. A build without it leaves the reason where the plugin would be.

CUDA_FOLDERS := $(addsuffix /include,$(CUDA_HOME) $(CUDA_PATH) /usr/local/cuda /opt/cuda /usr)
CUDA_INCLUDE ?= $(patsubst %/cuda.h,%,$(firstword $(wildcard $(CUDA_FOLDERS:=/cuda.h))))
CUDA_HEADER_VERSION := $(shell sed -n 's/^.define CUDA_VERSION //p' '$(CUDA_INCLUDE)/cuda.h' 2>/dev/null)
CUDA_FLAGS := $(addprefix -isystem ,$(filter-out /usr/include,$(CUDA_INCLUDE)))
CUDA_PLUGIN := $(BUILD)/lib/shunt/libshunt-cuda.so
CUDA_NOTE := $(CUDA_PLUGIN:.so=.absent)

ifeq ($(WITH_CUDA),0)
CUDA_ABSENT := WITH_CUDA=0 was given
else ifeq ($(CUDA_HEADER_VERSION),)
CUDA_ABSENT := cuda.h was not found; install the CUDA toolkit, or name its folder in CUDA_INCLUDE
else ifneq ($(shell test $(CUDA_HEADER_VERSION) -ge 12030 || echo old),)
CUDA_ABSENT := $(CUDA_INCLUDE)/cuda.h is older than CUDA 12.3; name a newer one in CUDA_INCLUDE
endif

.PHONY: cuda-plugin cuda-standin
all: cuda-plugin

ifdef CUDA_ABSENT
cuda-plugin:
	$(if $(filter 1,$(WITH_CUDA)),$(error WITH_CUDA=1, but $(CUDA_ABSENT)))
	@echo 'Left out the cuda plugin: $(CUDA_ABSENT).'
	$(Q)mkdir -p $(dir $(CUDA_NOTE)) && rm -f $(CUDA_PLUGIN) && echo '$(CUDA_ABSENT)' >$(CUDA_NOTE)
cuda-standin:
else
CUDA_STANDIN := $(BUILD)/tests/gpu/standin/libcuda.so.1
cuda-plugin: $(CUDA_PLUGIN)
cuda-standin: $(CUDA_STANDIN)
endif

$(BUILD)/obj/transports/cuda/%.o: private PART_FLAGS += $(CUDA_FLAGS)
TIDY_FLAGS += $(CUDA_FLAGS)

$(CUDA_PLUGIN): $(call objects,$(wildcard transports/cuda/*.c))
	$(call step,LD)
	$(Q)rm -f $(CUDA_NOTE)
	$(Q)$(LINK) -shared $^ -ldl -o $@

# ---- The stand-in for libcuda.so.1. CUDA_STANDIN is empty without cuda.h. ----

$(BUILD)/obj/tests/gpu/standin/%.o: private PART_FLAGS += $(CUDA_FLAGS) -fPIC -fvisibility=hidden

$(BUILD)/tests/gpu/standin/libcuda.so.1: $(call objects,$(wildcard tests/gpu/standin/*.c))
	$(call step,LD)
	$(Q)$(LINK) -shared -Wl,-soname,libcuda.so.1 -Wl,-z,nodelete $^ -ldl -o $@

test-programs: cuda-standin
