# The http plugin. Without it, a server answers GET /metrics with 501.
#
# llhttp is released as C sources, and Debian 12 packages it only so. They are compiled in.

LLHTTP_SOURCES ?= /usr/share/llhttp
LLHTTP_INCLUDE ?= /usr/share/include/llhttp

HTTP_LACKS := $(if $(wildcard $(LLHTTP_SOURCES)/llhttp.c),,there is no $(LLHTTP_SOURCES)/llhttp.c; \
	install node-llhttp or set LLHTTP_SOURCES and LLHTTP_INCLUDE)
HTTP_FLAGS := -isystem $(LLHTTP_INCLUDE)
$(eval $(call plugin,http,HTTP))
TIDY_FLAGS += $(HTTP_FLAGS)

LLHTTP_OBJECTS := $(patsubst %,$(BUILD)/obj/llhttp/%.o,api http llhttp)
$(HTTP_PLUGIN): $(LLHTTP_OBJECTS)

$(BUILD)/obj/llhttp/%.o: $(LLHTTP_SOURCES)/%.c $(FLAGS_STAMP)
	$(call step,CC)
	$(Q)$(CC) $(CPPFLAGS) $(CFLAGS) $(SANITIZERS) $(HTTP_FLAGS) -fPIC -fvisibility=hidden -c $< -o $@

# `shunt stats --prometheus` writes the same page.
$(SHUNT_TOOL): $(call objects,runtime/prometheus/prometheus.c)
$(call objects,tools/shunt/verbs/stats.c): private PART_FLAGS += -iquote runtime

# The tests check the page with promtool.
PROMTOOL := $(BUILD)/tests/promtool

$(PROMTOOL):
	$(Q)scripts/fetch-promtool.sh $@

$(BUILD)/tests/runtime/api/metrics_test: | $(PROMTOOL) $(SHUNT_TOOL) http-plugin
$(BUILD)/tests/runtime/api/metrics_test: private PART_LIBS += -lcrypto
