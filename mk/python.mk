# The Python package. make python puts it together in $(BUILD)/python, for PYTHONPATH.

# Debian's, for which its packages of numpy and grpcio are. The extension suits any from 3.11 on.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
PYTHON_INCLUDE = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')

PACKAGE := $(BUILD)/python/shunt
PACKAGE_SOURCES := $(shell find python/shunt -name '*.py' -o -name '*.pyi' -o -name py.typed)
CORE_OBJECTS := $(call objects,$(wildcard python/core/*.c))

$(CORE_OBJECTS): private PART_FLAGS = -isystem $(PYTHON_INCLUDE) -fPIC -fvisibility=hidden
TIDY_FLAGS += -isystem $(PYTHON_INCLUDE)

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
