# shuntc, the IDL compiler.

FLEX ?= flex
BISON ?= bison

COMPILER_GEN := $(GEN)/compiler/parse
COMPILER_HEADERS := $(COMPILER_GEN)/parser.tab.h $(COMPILER_GEN)/lexer.yy.h
COMPILER_OBJECTS := $(call objects,$(wildcard compiler/*.c compiler/*/*.c) \
	$(addprefix $(COMPILER_GEN)/,parser.tab.c lexer.yy.c) $(GEN)/compiler/util/embedded.c)
COMPILER_EMBEDS := $(wildcard idl/shunt/*.proto compiler/emit/libc-*.txt)

installable: $(BUILD)/bin/shuntc

$(BUILD)/bin/shuntc: $(COMPILER_OBJECTS)
	$(call step,LINK)
	$(Q)$(LINK) $^ -o $@

# -iquote, since these folders have names as plain as util.
$(COMPILER_OBJECTS): private PART_FLAGS += -iquote compiler -iquote $(COMPILER_GEN)
$(COMPILER_OBJECTS): | $(COMPILER_HEADERS)
# What the skeletons of flex and bison need.
$(call objects,$(COMPILER_GEN)/lexer.yy.c $(COMPILER_GEN)/parser.tab.c): private PART_FLAGS += \
	-Wno-conversion -Wno-sign-conversion -Wno-unused-but-set-variable

$(GEN)/%.tab.c $(GEN)/%.tab.h: %.y
	$(call step,BISON)
	$(Q)$(BISON) -Wall $(if $(WERROR),-Werror) -d -o $(GEN)/$*.tab.c $<

$(GEN)/%.yy.c $(GEN)/%.yy.h: %.l
	$(call step,FLEX)
	$(Q)$(FLEX) --header-file=$(GEN)/$*.yy.h -o $(GEN)/$*.yy.c $<

$(GEN)/compiler/util/embedded.c: compiler/util/embed.sh mk/compiler.mk $(COMPILER_EMBEDS)
	$(call step,EMBED)
	$(Q)sh compiler/util/embed.sh $(COMPILER_EMBEDS) > $@

GENERATED_HEADERS += $(COMPILER_HEADERS)
TIDY_FLAGS += -iquote compiler -iquote $(COMPILER_GEN)

include mk/codec.mk
