.PHONY: test-wheel

test-wheel: python-venv
	@$(NEED) g++ git
	JOBS=$(JOBS) $(PYTHON) -m pytest tests/wheel
