.PHONY: gpu-check gpu-check-rehearsal gpu-check-kit gpu-check-frameworks gpu-docs test-gpu-check
.PHONY: test-gpu-check-runner

# docs/gpu-check.md describes these, and STEPS and RESULTS.
GPU_PYTHON ?= python3
GPU_CHECK_KIT := build/gpu-check-kit
WITH_TOOLS = PYTHONPATH="$(CURDIR)/tools$${PYTHONPATH:+:$$PYTHONPATH}"
GPU_CHECK = -m gpu_check --jobs $(JOBS) --steps "$(STEPS)" --results "$(RESULTS)"

# Installs and downloads nothing.
gpu-check:
	@exec env $(WITH_TOOLS) $(GPU_PYTHON) $(GPU_CHECK)

# A machine that has PyTorch is taken as it is, as a GPU's machine would be. Any other is set up, or
# if it cannot be, rehearses the steps that it can.
gpu-check-rehearsal: $(if $(CUDA_HEADERS),cuda-headers)
	@if [ "$(origin GPU_PYTHON)" = file ] && \
	  ! python3 -c 'import importlib.util as u; exit(not u.find_spec("torch"))' && \
	  $(MAKE) --no-print-directory gpu-check-frameworks; \
	then exec env $(WITH_TOOLS) $(FRAMEWORKS_INTERPRETER) $(GPU_CHECK) --rehearsal; \
	else exec env $(WITH_TOOLS) $(GPU_PYTHON) $(GPU_CHECK) --rehearsal; fi

gpu-check-frameworks: build-packages
	@$(NEED) python3-dev python3-venv
	scripts/install-frameworks "$(FRAMEWORKS)"
	@[ -d $(GPU_CHECK_KIT) ] || $(MAKE) --no-print-directory gpu-check-kit

# Make this where there is a network, and take it along.
gpu-check-kit:
	@$(NEED) git googletest python3 python3-pip
	rm -rf $(GPU_CHECK_KIT).part
	python3 -m pip install --quiet --disable-pip-version-check --no-compile --no-deps \
	  --target $(GPU_CHECK_KIT).part/python --requirement tools/gpu_check/kit-requirements.txt
	cp -RL /usr/src/googletest $(GPU_CHECK_KIT).part
	rm -rf $(GPU_CHECK_KIT) && mv $(GPU_CHECK_KIT).part $(GPU_CHECK_KIT)
	$(WITH_TOOLS) python3 -m gpu_check.source
	@du -sh $(GPU_CHECK_KIT)

gpu-docs: python-venv
	@$(WITH_TOOLS) $(PYTHON) -m gpu_check.page "$(or $(RESULTS),build/gpu-check/results)" \
	  docs/benchmarks.md

test: test-gpu-check-runner

test-gpu-check-runner: python-venv
	@$(NEED) git
	$(PYTHON) -m pytest tests/tools/gpu_check --ignore tests/tools/gpu_check/test_rehearsal.py

test-gpu-check: cuda-toolkit gpu-check-kit gpu-check-frameworks
	$(WITH_TOOLS) $(FRAMEWORKS_INTERPRETER) -m pytest tests/tools/gpu_check/test_rehearsal.py
