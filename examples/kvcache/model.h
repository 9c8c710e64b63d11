/* Stands in for a model: it says what each page should hold. For one thread. */
#ifndef EXAMPLES_KVCACHE_MODEL_H
#define EXAMPLES_KVCACHE_MODEL_H

#include <shunt/shunt.h>

/* In host memory that never changes. No two pages of a prompt are the same. */
const void *model_page(uint32_t prompt, size_t layer, size_t page);

/* Compares every byte of a layer's pages. DATA_LOSS if one differs. */
shunt_status model_check(uint32_t prompt, size_t layer, shunt_bulk pages);

#endif
