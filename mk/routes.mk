# The route checks, their test, and the verb that they give the `shunt` tool.

PKG_CONFIG ?= pkg-config

ROUTES_OBJECT := $(call objects,transports/rdma/system/routes.c)
ROUTES_TEST := $(BUILD)/tests/routes/routes_test
SHUNT_TOOL := $(BUILD)/bin/shunt

ifeq ($(shell $(PKG_CONFIG) --exists libnl-route-3.0 2>/dev/null && echo found),found)
# As system headers, which are not held to our warnings.
ROUTES_FLAGS := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags libnl-route-3.0))
ROUTES_LIBS := $(shell $(PKG_CONFIG) --libs libnl-route-3.0)
ROUTE_VERB := $(call objects,tools/shunt/verbs/route.c) $(ROUTES_OBJECT)
TEST_PROGRAMS += $(ROUTES_TEST)
else
ROUTE_VERB := $(call objects,tools/shunt/verbs/route_left_out.c)
shunt-tool: left-out-route
.PHONY: left-out-route
left-out-route:
	@echo 'Left out `shunt route`: $(PKG_CONFIG) finds no libnl-route-3.0 (package libnl-route-3-dev).'
endif

$(ROUTES_OBJECT): private PART_FLAGS += $(ROUTES_FLAGS)
$(ROUTE_VERB): private PART_FLAGS += -iquote tools -Itransports
TIDY_FLAGS += $(ROUTES_FLAGS)

# The tool is linked again when libnl comes or goes.
ROUTE_VERB_STAMP := $(BUILD)/obj/route-verb
ifneq ($(ROUTE_VERB),$(strip $(file <$(ROUTE_VERB_STAMP))))
.PHONY: $(ROUTE_VERB_STAMP)
endif
$(ROUTE_VERB_STAMP):
	$(shell mkdir -p $(@D))$(file >$@,$(ROUTE_VERB))

$(BUILD)/obj/tests/routes/routes_test.o: private PART_FLAGS += $(TEST_FLAGS)

$(ROUTES_TEST): $(BUILD)/%: $(BUILD)/obj/%.o $(ROUTES_OBJECT) $(BUILD)/obj/tests/support.a \
		$(STATIC_LIBRARY) | $(SHUNT_TOOL)
	$(call step,LINK)
	$(Q)$(LINK) $^ $(ROUTES_LIBS) $(LIBRARY_LIBS) -lcunit -o $@
