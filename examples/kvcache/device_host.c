#include "device.h"
#include "model.h"

shunt_device device_open(void)
{
    return SHUNT_HOST;
}

void device_close(void)
{
}

void *device_compute(uint32_t prompt, size_t layer, shunt_bulk pages)
{
    for (size_t i = 0; i < pages.segment_count; i++)
        memcpy((void *)pages.segments[i].data, model_page(prompt, layer, i),
               pages.segments[i].size);
    return NULL;
}
