# The test of the rdma plugin's ranking of NICs, which needs none of the plugin's libraries.

TOPOLOGY_TEST := $(BUILD)/tests/rdma/topology_test
SYSFS_TREE_OBJECT := $(call objects,tests/rdma/sysfs_tree.c)
TEST_PROGRAMS += $(TOPOLOGY_TEST)

$(TOPOLOGY_TEST): $(BUILD)/%: $(BUILD)/obj/%.o $(call objects,transports/rdma/system/topology.c) \
		$(SYSFS_TREE_OBJECT) $(BUILD)/obj/tests/support.a $(STATIC_LIBRARY)
	$(call step,LINK)
	$(Q)$(LINK) $^ $(LIBRARY_LIBS) -lcunit -o $@
