# The Python package with tensors: on the CUDA stand-in, in the GPU bundle, and with PyTorch.

# ---- GPU tensors ----

GPU_TENSORS_TEST := $(BUILD)/tests/python/gpu_tensors_test

$(GPU_TENSORS_TEST): mk/tensors.mk mk/python.mk \
		| python cuda-plugin cuda-standin $(PYTHON_GEN)/store_pb2.py
	$(call step,GEN)
	$(Q)printf '%s\n' '#!/bin/sh' \
		'export $(PYTHON_TEST_ENV) LD_LIBRARY_PATH=$(abspath $(dir $(CUDA_STANDIN)))' \
		'exec $(PYTHON) $(abspath tests/python/gpu/gpu_tensors_test.py) "$$@"' >$@
	$(Q)chmod +x $@

TEST_PROGRAMS += $(if $(SANITIZE)$(CUDA_ABSENT),,$(GPU_TENSORS_TEST))

pack-gpu-bundle: python $(PYTHON_GEN)/store_pb2.py

# $(call pack_python,FOLDER). protobuf's Python files are for a machine that has none.
define pack_python
	$(Q)install -D -m 644 -t $(1)/python tests/python/gpu/*.py $(PYTHON_GEN)/store_pb2.py
	$(Q)install -D tests/python/gpu/run-in-bundle.sh $(1)/tests/gpu/gpu_tensors_test
	$(Q)cp -a $(PACKAGE) $(1)/python
	$(Q)mkdir -p $(1)/python/spare/google
	$(Q)cp -rL "$$($(PYTHON) -c 'import google.protobuf as p; print(*p.__path__)')" \
		$(1)/python/spare/google
	$(Q)find $(1)/python/spare \( -name '*.so' -o -name '*.pyc' \) -delete
endef

# ---- make test-torch fetches CPU PyTorch into TORCH_FOLDER, unless an earlier run has. ----

TORCH_FOLDER ?= $(BUILD)/torch

.PHONY: test-torch run-test-torch
test-torch: packages-test
	$(Q)scripts/fetch-torch.sh $(TORCH_FOLDER)
	$(Q)$(MAKE) $(PARALLEL) run-test-torch

# pytest's status is 5 if the whole file was skipped.
run-test-torch: python $(PYTHON_GEN)/store_pb2.py
	$(Q)$(PYTHON_TEST_ENV) \
		$(firstword $(wildcard $(TORCH_FOLDER)/bin/python) $(PYTHON)) -m pytest -q -rs \
		-p no:cacheprovider --confcutdir tests/python tests/python/pytorch || [ $$? = 5 ]
