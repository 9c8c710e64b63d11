# make bench [GROUPS='shm tcp'] [ROUNDS=40] [UCX_PERFTEST=PATH]

UCX_PERFTEST ?= ucx_perftest
ROUNDS ?= 40

$(BUILD)/bench/floors: $(call objects,bench/calls/floors.c)
	$(call step,LINK)
	$(Q)$(LINK) $^ -o $@

.PHONY: bench run-bench
bench: packages-bench
	$(Q)$(MAKE) $(PARALLEL) run-bench

run-bench: $(BUILD)/bin/shunt-bench $(BUILD)/bench/floors
	$(Q)python3 -B bench/calls/compare.py $(BUILD) $(GROUPS) --rounds $(ROUNDS) --ucx $(UCX_PERFTEST)
