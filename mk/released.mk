# make check-released builds release 0.1.0 from the repository's history, and runs its programs,
# plugins and peers with this tree's. make check-released-rdma does the same for the rdma plugin, on
# Soft-RoCE in QEMU. tests/released/run.sh describes the runs.

RELEASED_COMMIT := 27b40ec773fdbb621c7365e8c1aa012ea86f4f3e
RELEASED := $(BUILD)/released
OLD_TREE := $(RELEASED)/tree
OLD_BUILD := $(OLD_TREE)/build
RECOMPILED := $(RELEASED)/recompiled

.PHONY: check-released check-released-rdma run-check-released run-check-released-rdma old-build
check-released: packages-test
check-released-rdma: packages-rdma
check-released check-released-rdma:
	$(Q)if git cat-file -e $(RELEASED_COMMIT) 2>/dev/null; then \
		$(MAKE) $(OLD_TREE)/.unpacked && $(MAKE) $(PARALLEL) run-$@; \
	else \
		echo '      skipped: this tree has no git history back to release 0.1.0; use a full clone'; \
		echo 'skip  $@'; \
		echo '0 passed, 0 failed, 1 skipped'; \
	fi

$(OLD_TREE)/.unpacked:
	$(call step,UNPACK)
	$(Q)git archive -o $(RELEASED)/tree.tar $(RELEASED_COMMIT)
	$(Q)tar -xf $(RELEASED)/tree.tar -C $(@D) && rm $(RELEASED)/tree.tar && touch $@

# ---- The release, by its own Makefile, at -O1 because that compiles sooner ----

OLD_TEST_SUPPORT := $(addprefix build/obj/tests/support/,harness.o certificates.o)
OLD_GOALS := build/lib/pkgconfig/shunt.pc shunt-tool examples $(OLD_TEST_SUPPORT) \
	$(addsuffix -plugin,tls ofi cuda rdma) $(addprefix build/tests/programs/,examples_test bulk_examples_test)

# Its tests of the examples take them, and the CUDA stand-in, from the folder that they run in.
old-build:
	$(Q)$(MAKE) -s -C $(OLD_TREE) BUILD=build CFLAGS=-O1 WERROR= SANITIZE= SHUNTC=build/bin/shuntc \
		CUDA_INCLUDE='$(abspath $(CUDA_INCLUDE))' step='@mkdir -p $$(@D)' \
		EXAMPLES_TEST_FLAGS='-DEXAMPLES_FOLDER=\"examples\" -DSTANDIN_FOLDER=\"standin\"' $(OLD_GOALS)
	$(Q)PKG_CONFIG_PATH=$(abspath $(OLD_BUILD))/lib/pkgconfig $(MAKE) -s -C $(OLD_TREE)/examples/plugin

# ---- A client and a server that use only what the release has, built with each version ----

PAIR_HEADER := $(GEN)/tests/released/pair.shunt.h
PAIR_PROGRAMS := tests/released/client tests/released/server
PAIR_OBJECTS := $(call objects,$(wildcard tests/released/*.c))
OLD_PAIR_GEN := $(OLD_BUILD)/gen/tests/released

$(OLD_PAIR_GEN)/pair.shunt.c: tests/released/pair.proto | old-build
	$(call step,SHUNTC)
	$(Q)$(OLD_BUILD)/bin/shuntc -I $(<D) -o $(@D) $<

$(PAIR_PROGRAMS:%=$(OLD_BUILD)/%): $(OLD_BUILD)/%: %.c tests/released/values.c \
		tests/released/values.h $(OLD_PAIR_GEN)/pair.shunt.c
	$(call step,LINK)
	$(Q)$(CC) -std=gnu11 -D_GNU_SOURCE -pthread -O1 -I$(OLD_TREE)/runtime/include -I$(OLD_TREE)/tests \
		-I$(OLD_PAIR_GEN) $(filter %.c,$^) $(OLD_TEST_SUPPORT:%=$(OLD_TREE)/%) \
		$(OLD_BUILD)/lib/libshunt.so -Wl,-rpath,'$$ORIGIN/../../lib' -lcunit -lcrypto -o $@

$(PAIR_OBJECTS): private PART_FLAGS += -Itests -I$(dir $(PAIR_HEADER))
$(PAIR_OBJECTS): | $(PAIR_HEADER)
GENERATED_HEADERS += $(PAIR_HEADER)
TIDY_FLAGS += -I$(dir $(PAIR_HEADER))

$(PAIR_PROGRAMS:%=$(RECOMPILED)/%): $(RECOMPILED)/%: $(BUILD)/obj/%.o $(HARNESS) $(SHARED_LIBRARY) \
		$(call objects,tests/released/values.c tests/support/certificates.c $(PAIR_HEADER:.h=.c))
	$(call link_test,-lcrypto)

# ---- The release's examples and plugin, recompiled with this tree's shuntc and headers ----

OLD_EXAMPLE_NAMES := hello kv stream aggregator objstore kvcache
OLD_EXAMPLE_GEN := $(GEN)/$(OLD_TREE)/examples
OLD_EXAMPLE_OBJECTS := $(call objects,$(wildcard $(OLD_TREE)/examples/*/*.c))
old_example_objects = $(call objects,$(addprefix $(OLD_TREE)/examples/,$(1)))
RECOMPILED_EXAMPLES := $(addprefix $(RECOMPILED)/examples/,hello/server hello/client kv/server \
	kv/client stream/server stream/blocking_client stream/callback_client aggregator/daemon \
	aggregator/aggregator objstore/server objstore/client kvcache/server kvcache/client)
RECOMPILED_PLUGIN := $(RECOMPILED)/plugin/libshunt-packets.so

$(OLD_EXAMPLE_OBJECTS): private PART_FLAGS += -I$(OLD_TREE)/examples \
	$(OLD_EXAMPLE_NAMES:%=-I$(OLD_EXAMPLE_GEN)/%) $(shell $(PKG_CONFIG) --cflags libuv) -fPIC
$(OLD_EXAMPLE_OBJECTS): | $(foreach name,$(OLD_EXAMPLE_NAMES),$(OLD_EXAMPLE_GEN)/$(name)/$(name).shunt.h)

$(foreach name,$(OLD_EXAMPLE_NAMES),$(eval $(filter $(RECOMPILED)/examples/$(name)/%,\
	$(RECOMPILED_EXAMPLES)): $(call objects,$(OLD_EXAMPLE_GEN)/$(name)/$(name).shunt.c)))
$(filter-out $(RECOMPILED)/examples/hello/%,$(RECOMPILED_EXAMPLES)): \
	$(call old_example_objects,common/common.c)
$(RECOMPILED)/examples/kv/server: $(call old_example_objects,kv/store.c)
$(RECOMPILED)/examples/objstore/server: $(call old_example_objects,objstore/crew.c objstore/folder.c)
$(filter $(RECOMPILED)/examples/kvcache/%,$(RECOMPILED_EXAMPLES)): $(call old_example_objects,kvcache/pool.c)
$(RECOMPILED)/examples/aggregator/aggregator: private PART_LIBS += $(shell $(PKG_CONFIG) --libs libuv)

$(RECOMPILED_EXAMPLES): $(RECOMPILED)/%: $(BUILD)/obj/$(OLD_TREE)/%.o $(SHARED_LIBRARY)
	$(call step,LINK)
	$(Q)$(LINK) $(filter %.o,$^) $(SHARED_LIBRARY) $(TEST_RPATH) $(PART_LIBS) -o $@

$(RECOMPILED_PLUGIN): $(call old_example_objects,plugin/packets.c)
	$(call step,LD)
	$(Q)$(LINK) -shared $^ -o $@

# ---- The runs ----

PAIR_BUILDS := $(PAIR_PROGRAMS:%=$(OLD_BUILD)/%) $(PAIR_PROGRAMS:%=$(RECOMPILED)/%)

run-check-released: $(PAIR_BUILDS) $(RECOMPILED_EXAMPLES) $(RECOMPILED_PLUGIN) \
		$(call old_example_objects,kv/samples.c) plugins cuda-standin shunt-tool
	$(Q)tests/released/run.sh $(BUILD) host

run-check-released-rdma: $(PAIR_BUILDS) rdma-plugin tls-plugin
	$(Q)tests/rdma/rig/guest.sh $(BUILD) tests/released/run.sh $(BUILD) rdma
