# A plugin needs Shunt's headers, and links nothing of it. Try it with SHUNT_PLUGIN_PATH=$PWD.

CFLAGS ?= -O2 -Wall -Wextra

libshunt-packets.so: packets.c
	$(CC) $(CFLAGS) -D_GNU_SOURCE -fPIC -fvisibility=hidden -shared $$(pkg-config --cflags shunt) $< -o $@

.PHONY: install
install: libshunt-packets.so
	install -D -m 644 -t "$(DESTDIR)$$(pkg-config --variable=plugindir shunt)" $<
