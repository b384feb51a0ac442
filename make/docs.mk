.PHONY: docs

# The reference and the manual as HTML. Any warning fails it: a broken comment, a public class or
# function with none, or a broken link or anchor in the manual. Some of those are given only when a
# page is first read, so it starts afresh.
docs: python-package
	@$(NEED) doxygen
	$(PYTHON) -m pip install --quiet --disable-pip-version-check \
	  --requirement docs/reference/requirements.txt
	rm -rf build/docs build/docs-work
	doxygen docs/reference/Doxyfile
	$(PYTHON) -m sphinx --quiet --fail-on-warning --conf-dir docs/reference \
	  --doctree-dir build/docs-work/doctrees . build/docs
	@echo "Open build/docs/index.html"
