/* Makes visible to libabigail what libshunt's own symbols do not lead to: a plugin's tables. */
#include <shunt/transport.h>

const shunt_transport shunt_plugin = {.size = sizeof shunt_plugin};
