# make test [TESTS='calls_test ...'] runs every part's tests, or those programs. It comes after the
# parts, which add to TEST_PROGRAMS.

CHOSEN_TESTS = $(call chosen,$(TEST_PROGRAMS))

.PHONY: test test-programs run-tests
test: packages-test
	$(Q)$(MAKE) $(PARALLEL) run-tests

test-programs: all $(CHOSEN_TESTS)

run-tests: test-programs
	$(Q)tests/run.sh $(CHOSEN_TESTS)
