#include "client/trace_context.h"

#include "process/log.h"

#define PARENT "traceparent"
#define STATE "tracestate"

/* A trace is not worth failing a call for. */
static void copy_pairs(shunt_metadata *to, const shunt_metadata *from, const char *wanted)
{
    const char *key;
    shunt_str value;

    for (size_t at = 0; shunt_metadata_next(from, &at, &key, &value);)
        if (strcmp(key, wanted) == 0 && shunt_metadata_add(to, key, value) != SHUNT_OK)
            log_line(SHUNT_LOG_INFO, "a request's %s is not passed on: %s", key,
                     shunt_last_error());
}

/* A state means nothing without its parent. */
static void copy_context(shunt_metadata *to, const shunt_metadata *from)
{
    copy_pairs(to, from, PARENT);
    if (shunt_metadata_get(to, PARENT).data)
        copy_pairs(to, from, STATE);
}

void trace_context_inherit(shunt_call *call, const shunt_metadata *of_request)
{
    shunt_metadata_clear(&call->trace_context);
    copy_context(&call->trace_context, of_request);
}

void trace_context_add(shunt_call *call)
{
    call->cleanup |= CLEANUP_REPLY;
    call->has_added_trace_context = !shunt_metadata_get(&call->metadata, PARENT).data &&
                                    !shunt_metadata_get(&call->metadata, STATE).data;
    if (call->has_added_trace_context)
        copy_context(&call->metadata, &call->trace_context);
}

void trace_context_remove(shunt_call *call)
{
    if (call->has_added_trace_context) {
        metadata_remove(&call->metadata, PARENT);
        metadata_remove(&call->metadata, STATE);
    }
    call->has_added_trace_context = false;
    shunt_metadata_clear(&call->trace_context);
}
