# The test of the manual. Its program is a script that hands over this build's folder and compiler.

DOCS_TEST := $(BUILD)/tests/docs/docs_test

$(DOCS_TEST): mk/docs.mk $(FLAGS_STAMP) | installable
	$(call step,GEN)
	$(Q)printf '#!/bin/sh\nexec tests/docs/run.sh %s\n' \
		'$(abspath $(BUILD)) $(CC) $(SANITIZERS) $(LDFLAGS)' >$@ && chmod +x $@

TEST_PROGRAMS += $(DOCS_TEST)
