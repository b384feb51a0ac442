.PHONY: test-release released-manuals

# A program that follows the manual of any of these must keep working. Add each release's full hash.
RELEASES += 490949be9594c0e31ea550e070f30b95cfe0c0d1

RELEASE_TEST := build/test-release

released-manuals:
	@$(NEED) git
	rm -rf $(RELEASE_TEST)/manuals
	tests/shipping/release/unpack $(RELEASE_TEST)/manuals $(RELEASES)

test-release: released-manuals frameworks-env
	cmake --preset dev \
	  -DSNUGFIT_TORCH_PACKAGES="$$(echo "$(FRAMEWORKS)"/venv/lib/python*/site-packages)"
	cmake --build --preset dev --parallel $(JOBS) \
	  --target snugfit snugfit_check_plugin snugfit_replay cuda_runtime_stand_in
	rm -rf $(RELEASE_TEST)/installed
	cmake --install build/dev --prefix $(RELEASE_TEST)/installed >/dev/null
	$(FRAMEWORKS_PYTHON) -m pytest tests/shipping/release -n $(JOBS) --maxprocesses 4
