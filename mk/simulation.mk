# The simulation and the allocation test. They reach inside the library, and take over its heap.

SIMULATION_HEADER := $(GEN)/tests/simulation/sim.shunt.h
SIMULATION_TEST := $(BUILD)/tests/simulation/simulation_test
ALLOCATION_TEST := $(BUILD)/tests/simulation/allocation_test
SIMULATION_OBJECTS := $(call objects,$(wildcard tests/simulation/*.c) $(SIMULATION_HEADER:.h=.c))
SIMULATION_FLAGS := -I$(GEN)/tests/simulation
HEAP_FUNCTIONS := malloc calloc realloc aligned_alloc strdup asprintf __asprintf_chk free mmap munmap

$(SIMULATION_OBJECTS): private PART_FLAGS += $(TEST_FLAGS) $(SIMULATION_FLAGS)
$(SIMULATION_OBJECTS): | $(SIMULATION_HEADER) $(SUPPORT_HEADER)

$(SIMULATION_TEST): $(filter-out %/allocation_test.o,$(SIMULATION_OBJECTS))
$(SIMULATION_TEST): private PART_LIBS += -Wl,--wrap=shunt_now

$(ALLOCATION_TEST): $(filter %/allocation_test.o %/heap.o %/watcher.o %/sim.shunt.o,$(SIMULATION_OBJECTS)) \
	$(if $(TLS_ABSENT),,$(call objects,$(wildcard transports/tls/*.c)))
$(ALLOCATION_TEST): private PART_LIBS += -Wl,--wrap=transport_find \
	$(if $(TLS_ABSENT),,$$($(PKG_CONFIG) --libs openssl))

$(SIMULATION_TEST) $(ALLOCATION_TEST): $(LIBRARY_OBJECTS) $(BUILD)/obj/tests/support.a
	$(call step,LINK)
	$(Q)$(LINK) $(filter %.o,$^) $(filter %.a,$^) $(HEAP_FUNCTIONS:%=-Wl,--wrap=%) $(PART_LIBS) \
		$(LIBRARY_LIBS) -lcunit -o $@

TEST_PROGRAMS += $(SIMULATION_TEST) $(ALLOCATION_TEST)
GENERATED_HEADERS += $(SIMULATION_HEADER)
TIDY_FLAGS += $(SIMULATION_FLAGS)
