# make check-abi compares the library and the plugin interface with the records of every release,
# in abi/VERSION. Added functions pass, and so do members added at the end of a struct that carries
# its size or that Shunt owns. make record-abi writes the records of this VERSION, if the comparison
# with the other releases passes. The records are for x86-64.

ABI_PROBE := $(BUILD)/abi/plugin-interface.so
ABI_SUBJECTS := libshunt:$(BUILD)/lib/$(SONAME) plugin-interface:$(ABI_PROBE)

$(ABI_PROBE): abi/plugin_interface.c $(wildcard runtime/include/shunt/*.h)
	$(call step,CC)
	$(Q)$(COMPILE) -g -shared -fPIC $< -o $@

.PHONY: check-abi record-abi
check-abi record-abi: packages-package $(BUILD)/lib/$(SONAME) $(ABI_PROBE)
	$(Q)CC='$(CC)' abi/abi.sh $(@:-abi=) $(VERSION) $(ABI_SUBJECTS)
