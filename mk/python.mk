# The Python package. make python puts it together in $(BUILD)/python, for PYTHONPATH, and
# make wheel leaves a wheel in $(BUILD)/wheel.

# Debian's, for which its packages of numpy and grpcio are. The extension suits any from 3.11 on.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
PYTHON_INCLUDE = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')

PACKAGE := $(BUILD)/python/shunt
PACKAGE_SOURCES := $(shell find python/shunt -name '*.py' -o -name '*.pyi' -o -name py.typed)
CORE_OBJECTS := $(call objects,$(wildcard python/core/*.c))

$(CORE_OBJECTS): private PART_FLAGS = -isystem $(PYTHON_INCLUDE) -fPIC -fvisibility=hidden
tidy/python/%: private TIDY_FLAGS += -isystem $(PYTHON_INCLUDE)

# The library is inside it, and is not exported: the process may load another copy.
$(PACKAGE)/_core.abi3.so: $(CORE_OBJECTS) $(STATIC_LIBRARY)
	$(call step,LD)
	$(Q)$(LINK) -shared -Wl,--exclude-libs,ALL -Wl,-z,nodelete $^ $(LIBRARY_LIBS) -o $@

$(PACKAGE)/%: python/shunt/%
	$(Q)mkdir -p $(@D) && cp $< $@

# The library looks for plugins in shunt/ beside the object that holds it.
.PHONY: python
python: installable $(PACKAGE)/_core.abi3.so $(PACKAGE_SOURCES:python/shunt/%=$(PACKAGE)/%)
	$(Q)ln -sfn ../../lib/shunt $(PACKAGE)/shunt

# ---- The wheel ----

.PHONY: wheel build-wheel wheel-binaries
wheel: packages-python
	$(Q)$(MAKE) $(PARALLEL) build-wheel

# pip runs setup.py, which comes back for wheel-binaries. This make's variables get there in the
# environment; its jobserver cannot.
build-wheel: $(PACKAGE)/_core.abi3.so plugins
	$(Q)rm -rf $(BUILD)/wheel $(BUILD)/setuptools
	$(Q)MAKEFLAGS= BUILD=$(BUILD) $(PYTHON) -m pip wheel --quiet --no-build-isolation --no-deps \
		--no-index --no-cache-dir --wheel-dir $(BUILD)/wheel .
	@echo Made $(BUILD)/wheel/*.whl

wheel-binaries: $(PACKAGE)/_core.abi3.so plugins
	$(if $(WHEEL_PACKAGE),,$(error this goal is for setup.py; use make wheel))
	$(Q)$(INSTALL) -d '$(WHEEL_PACKAGE)' && rm -rf '$(WHEEL_PACKAGE)/shunt'
	$(Q)$(INSTALL) $< '$(WHEEL_PACKAGE)'
	$(Q)$(call put,644,$(WHEEL_PACKAGE)/shunt,$(PLUGIN_FILES:%=$(BUILD)/lib/shunt/%))
	$(if $(HTTP_ABSENT),,$(Q)packaging/llhttp-notice.sh >'$(WHEEL_PACKAGE)/shunt/llhttp.txt')
	$(Q)find '$(WHEEL_PACKAGE)' -name '*.so' -exec $(OBJCOPY) --strip-debug {} ';'

wheel-binaries: override DESTDIR :=

# ---- Tests ----

PYTHON_GEN := $(GEN)/tests/python
PYTHON_TEST_ENV := PYTHONDONTWRITEBYTECODE=1 \
	PYTHONPATH=$(abspath $(BUILD)/python):$(abspath $(PYTHON_GEN)):$(abspath tests/python)
PYTHON_TESTS := $(patsubst tests/python/%.py,$(BUILD)/tests/python/%,\
	$(wildcard tests/python/*_test.py))

$(GEN)/%_pb2.py $(GEN)/%_pb2_grpc.py: %.proto
	$(call step,PROTOC)
	$(Q)protoc -I $(<D) -I idl --python_out=$(@D) --grpc_out=$(@D) \
		--plugin=protoc-gen-grpc="$$(command -v grpc_python_plugin)" $<

# Each is a script that runs pytest on one file, and passes its arguments on.
$(PYTHON_TESTS): $(BUILD)/%: %.py mk/python.mk | python $(PYTHON_GEN)/store_pb2.py
	$(call step,GEN)
	$(Q)printf '%s\n' '#!/bin/sh' \
		'export $(PYTHON_TEST_ENV) MALLOC_PERTURB_=165 BUILD_FOLDER=$(abspath $(BUILD))' \
		'exec $(PYTHON) -m pytest -q -p no:cacheprovider $(abspath $<) "$$@"' >$@
	$(Q)chmod +x $@

WHEEL_TEST := $(BUILD)/tests/wheel/wheel_test

$(WHEEL_TEST): mk/python.mk | build-wheel
	$(call step,GEN)
	$(Q)printf '#!/bin/sh\nexec tests/wheel/run.sh $(PYTHON) $(abspath $(BUILD))\n' >$@ && chmod +x $@

# make test-pip installs the last commit by its git URL. It compiles the library twice.
.PHONY: test-pip
test-pip: packages-package
	$(Q)tests/wheel/run.sh $(PYTHON) $(abspath $(BUILD)) git

# An interpreter that was built without a sanitizer cannot load a module that has one.
TEST_PROGRAMS += $(if $(SANITIZE),,$(PYTHON_TESTS) $(WHEEL_TEST))
