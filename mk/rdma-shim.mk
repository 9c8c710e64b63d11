# The verbs shim. An RDMA test whose source includes its header is linked with it.

VERBS_SHIM_LIBRARY := $(BUILD)/tests/rdma/libverbs-shim.so
SHIM_TESTS := $(patsubst %.c,$(BUILD)/%,$(shell grep -l '"rdma/shim/shim.h"' tests/rdma/*_test.c))

$(BUILD)/obj/tests/rdma/shim/%.o: private PART_FLAGS += -fPIC -fvisibility=hidden

$(VERBS_SHIM_LIBRARY): $(call objects,$(wildcard tests/rdma/shim/*.c))
	$(call step,LD)
	$(Q)$(LINK) -shared -Wl,-soname,$(@F) $^ -libverbs -lrdmacm -ldl -o $@

$(SHIM_TESTS): $(VERBS_SHIM_LIBRARY)
$(SHIM_TESTS): private PART_LIBS += -Wl,-rpath,'$$ORIGIN'

.PHONY: verbs-shim
verbs-shim rdma-test-programs: $(VERBS_SHIM_LIBRARY)
