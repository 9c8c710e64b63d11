# How every plugin is built. WITH_NAME=1 insists on a plugin and WITH_NAME=0 leaves it out; by
# default it is built if it can be. A build without it leaves the reason where the plugin would be.
#
# $(eval $(call plugin,name,NAME)) builds transports/name, with these variables set beforehand:
#   NAME_LACKS   why this machine cannot build it, and the remedy; empty if it can
#   NAME_FLAGS   for compiling it
#   NAME_LIBS    for linking it
# It defines the goal name-plugin, adds that to the goal plugins, and sets:
#   NAME_PLUGIN  the shared object
#   NAME_ABSENT  why the plugin is left out; empty if it is built

# $(call unless_found,QUERY,TEXT) is TEXT, unless pkg-config says yes to QUERY.
unless_found = $(if $(shell $(PKG_CONFIG) $(1) 2>/dev/null && echo found),,$(2))

.PHONY: plugins

define plugin
$(2)_PLUGIN := $(BUILD)/lib/shunt/libshunt-$(1).so
$(2)_ABSENT := $$(if $$(filter 0,$$(WITH_$(2))),WITH_$(2)=0 was given,$$($(2)_LACKS))

.PHONY: $(1)-plugin
installable plugins: $(1)-plugin

ifdef $(2)_ABSENT
$(1)-plugin:
	$$(if $$(filter 1,$$(WITH_$(2))),$$(error WITH_$(2)=1, but $$($(2)_ABSENT)))
	@echo 'Left out the $(1) plugin: $$($(2)_ABSENT).'
	$(Q)mkdir -p $$(dir $$($(2)_PLUGIN)) && rm -f $$($(2)_PLUGIN)
	$(Q)echo '$$($(2)_ABSENT)' >$$($(2)_PLUGIN:.so=.absent)
else
$(1)-plugin: $$($(2)_PLUGIN)
endif

$(BUILD)/obj/transports/$(1)/%.o: private PART_FLAGS += $$($(2)_FLAGS)

$$($(2)_PLUGIN): $(call objects,$(wildcard transports/$(1)/*.c transports/$(1)/*/*.c))
	$$(call step,LD)
	$(Q)rm -f $$(@:.so=.absent)
	$(Q)$$(LINK) -shared $$^ $$($(2)_LIBS) -o $$@
endef
