/* Makes visible to libabigail what libshunt's own symbols do not lead to: a plugin's tables. */
#include <shunt/transport.h>

SHUNT_API uint32_t shunt_plugin_interface(const shunt_transport *transport);

uint32_t shunt_plugin_interface(const shunt_transport *transport)
{
    return transport->size;
}
