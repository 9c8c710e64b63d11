# make bench [GROUPS='shm tcp'] [ROUNDS=40] [UCX_PERFTEST=PATH]; without GROUPS it includes
# make bench-bulk [BULK_GROUPS='shared tcp'] [ROUNDS=40] [UCX_PERFTEST=PATH]

UCX_PERFTEST ?= ucx_perftest
ROUNDS ?= 40
COMPARE_OPTIONS = --rounds $(ROUNDS) --ucx $(UCX_PERFTEST)

$(BUILD)/bench/floors: $(call objects,bench/calls/floors.c)
$(BUILD)/bench/bulk-floors: $(call objects,bench/bulk/floors.c)
$(BUILD)/bench/floors $(BUILD)/bench/bulk-floors: $(call objects,bench/bare.c)
	$(call step,LINK)
	$(Q)$(LINK) $^ -o $@

.PHONY: bench run-bench bench-bulk run-bench-bulk
bench: packages-bench
	$(Q)$(MAKE) $(PARALLEL) run-bench
	$(if $(GROUPS),,$(Q)$(MAKE) $(PARALLEL) run-bench-bulk)

bench-bulk: packages-bench
	$(Q)$(MAKE) $(PARALLEL) run-bench-bulk

run-bench: $(BUILD)/bin/shunt-bench $(BUILD)/bench/floors tls-plugin
	$(Q)python3 -B bench/calls/compare.py $(BUILD) $(GROUPS) $(COMPARE_OPTIONS)

run-bench-bulk: $(BUILD)/bin/shunt-bench $(BUILD)/bench/bulk-floors
	$(Q)PYTHONPATH=bench/calls python3 -B bench/bulk/compare_bulk.py $(BUILD) $(BULK_GROUPS) \
		$(COMPARE_OPTIONS)
