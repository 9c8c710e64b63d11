# make lint: the formatter, the linters, and the order of the layers.

CLANG_FORMAT ?= clang-format
CLANG_TIDY ?= clang-tidy
MYPY := mypy --strict --no-error-summary --cache-dir $(BUILD)/mypy

SOURCE_FOLDERS := abi bench compiler examples python runtime tests tools transports
find_sources = $(sort $(shell find $(SOURCE_FOLDERS) $(2) -name '$(1)'))
C_SOURCES := $(call find_sources,*.c)
CXX_SOURCES := $(call find_sources,*.cc)
FORMATTED := $(C_SOURCES) $(CXX_SOURCES) $(call find_sources,*.h)
SHELL_SCRIPTS := $(call find_sources,*.sh,scripts packaging) .ci/run
PYTHON_SCRIPTS := $(call find_sources,*.py,scripts) $(call find_sources,*.pyi) setup.py
# pytest hands its tests their arguments, so annotations there would be checked against nothing.
TYPED_SCRIPTS := $(filter-out tests/python/%,$(PYTHON_SCRIPTS))
TIDY_GOALS := $(addprefix tidy/,$(filter-out $(UNTIDIED),$(C_SOURCES) $(CXX_SOURCES)))

.PHONY: lint run-lint format check-format check-scripts check-layers $(TIDY_GOALS)
lint: packages-lint
	$(Q)$(MAKE) $(PARALLEL) run-lint

run-lint: check-format check-scripts check-layers $(TIDY_GOALS)

format:
	$(Q)$(CLANG_FORMAT) -i $(FORMATTED)

check-format:
	$(Q)$(CLANG_FORMAT) --dry-run --Werror $(FORMATTED)

# A stub may name a class before it defines it, which is F821. The tests' modules are checked apart,
# since one run may not have two of a name.
check-scripts:
	$(Q)shellcheck $(SHELL_SCRIPTS)
	$(Q)flake8 --max-line-length 100 --per-file-ignores '*.pyi:F821' $(PYTHON_SCRIPTS)
	$(Q)$(MYPY) $(filter tests/%,$(TYPED_SCRIPTS))
	$(Q)$(MYPY) $(filter-out tests/%,$(TYPED_SCRIPTS))

check-layers: installable
	$(Q)tests/layers/run.sh $(CC)
	$(Q)scripts/check_layers.py . $(BUILD)/obj

language_flags = $(if $(filter %.cc,$<),$(filter-out -std=%,$(BASE_FLAGS)) $(PEERS_FLAGS),$(BASE_FLAGS))

# transports/grpc/grpc.h would hide gRPC's own <grpc/grpc.h> from the peers.
$(filter %.cc,$(TIDY_GOALS)): private TIDY_FLAGS := $(filter-out -Itransports -Iruntime,$(TIDY_FLAGS))
$(filter %.cc,$(TIDY_GOALS)): | $(PEERS_HEADERS) $(CODEC_BENCH_GEN)/shapes.pb.h
$(TIDY_GOALS): tidy/%: % | $(GENERATED_HEADERS)
	$(Q)output=$$($(CLANG_TIDY) --quiet $< -- $(language_flags) $(TIDY_FLAGS) 2>&1) || \
		{ echo "$$output"; exit 1; }
