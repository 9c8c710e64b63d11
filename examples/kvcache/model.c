#include "model.h"

#include "cache.h"

enum {
    PAGES = LAYERS * 2 * BLOCKS,
    WORDS = PAGES + PAGE_BYTES / sizeof(uint32_t)
};

/* Each page starts at another word of one sequence. */
const void *model_page(uint32_t prompt, size_t layer, size_t page)
{
    static uint32_t words[WORDS];

    if (words[0] == 0)
        for (uint32_t i = 0; i < WORDS; i++)
            words[i] = (i + 1) * 0x9e3779b1;
    return &words[(prompt + layer * 2 * BLOCKS + page) % PAGES];
}

shunt_status model_check(uint32_t prompt, size_t layer, shunt_bulk pages)
{
    char found[PAGE_BYTES];

    for (size_t i = 0; i < pages.segment_count; i++) {
        shunt_status status = shunt_mem_copy(found, pages.segments[i].data, PAGE_BYTES);

        if (status != SHUNT_OK)
            return status;
        if (memcmp(found, model_page(prompt, layer, i), PAGE_BYTES) != 0)
            return shunt_error(SHUNT_DATA_LOSS, "page %zu of layer %zu is wrong", i, layer);
    }
    return SHUNT_OK;
}
