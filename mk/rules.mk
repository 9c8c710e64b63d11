# Flags, and the rules that every part shares.

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.SECONDARY:

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes \
	-Wformat=2 -Wundef -Wvla -Wwrite-strings -Wpointer-arith $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer -DCHECKS_STATES=1)
GEN := $(BUILD)/gen

# A part adds its own flags through target-specific, private PART_FLAGS and PART_LIBS.
BASE_FLAGS := -std=gnu11 -D_GNU_SOURCE -DSHUNT_BUILD_VERSION='"$(VERSION)"' -pthread \
	-Iruntime/include -I$(GEN)
COMPILE = $(CC) $(BASE_FLAGS) $(WARNINGS) $(SANITIZERS) $(PART_FLAGS) $(CPPFLAGS) $(CFLAGS)
LINK = $(CC) -pthread $(SANITIZERS) $(CFLAGS) $(LDFLAGS)

Q := $(if $(V),,@)
# $(call step,VERB) starts a recipe: it makes the target's folder and says what is being built.
step = @mkdir -p $(@D) $(if $(V),,&& printf '  %-7s %s\n' $(1) $@)
# $(call objects,SOURCES)
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(patsubst $(GEN)/%,gen/%,$(1)))

# Objects are rebuilt when the compiler or its flags change.
FLAGS_STAMP := $(BUILD)/obj/flags
FLAGS_NOW := $(strip $(COMPILE) $(LDFLAGS))
ifneq ($(FLAGS_NOW),$(strip $(file <$(FLAGS_STAMP))))
.PHONY: $(FLAGS_STAMP)
endif
$(FLAGS_STAMP):
	$(shell mkdir -p $(@D))$(file >$@,$(FLAGS_NOW))

$(BUILD)/obj/%.o: %.c $(FLAGS_STAMP)
	$(call step,CC)
	$(Q)$(COMPILE) -MMD -MP -c $< -o $@

$(BUILD)/obj/gen/%.o: $(GEN)/%.c $(FLAGS_STAMP)
	$(call step,CC)
	$(Q)$(COMPILE) -MMD -MP -c $< -o $@

# A cross build names a shuntc that runs on the build machine.
SHUNTC ?= $(BUILD)/bin/shuntc

# a/b.proto becomes $(GEN)/a/b.shunt.[ch]; it imports from its own folder.
$(GEN)/%.shunt.c $(GEN)/%.shunt.h: %.proto $(SHUNTC)
	$(call step,SHUNTC)
	$(Q)$(SHUNTC) -I $(<D) -o $(GEN)/$(<D) $<

# Every test program links this; each part appends its programs to TEST_PROGRAMS.
HARNESS := $(call objects,tests/support/harness.c)
TEST_PROGRAMS :=
# $(call chosen,PROGRAMS) are those that TESTS names, or all.
chosen = $(strip $(if $(TESTS),$(filter $(addprefix %/,$(TESTS)),$(1)),$(1)))
# What clang-tidy needs before it can read the sources.
GENERATED_HEADERS :=
TIDY_FLAGS :=

# For a sub-make: use every core, unless the user has said how many.
PARALLEL = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
