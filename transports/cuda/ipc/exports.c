#include "cuda/ipc/exports.h"

#include "cuda/ipc/local_grants.h"

/* holds.c counts on this pace. */
enum {
    SEARCHES_PER_TIMEOUT = 5,
    STEPS_PER_TIMEOUT = 100,
    QUERIES_PER_STEP = 128,
};

static struct exported *export_at(const struct lane *lane, size_t index)
{
    return container_of(lane->exports.map.at[index], struct exported, range);
}

struct exported *exports_find(const struct lane *lane, uint64_t address)
{
    struct address_range *range = range_map_find(&lane->exports.map, address);

    return range ? container_of(range, struct exported, range) : NULL;
}

/* ---- Withdrawing ---- */

static void withdraw(struct lane *lane, struct indexes some)
{
    struct exports *exports = &lane->exports;

    if (exports->are_listed && some.first < some.end)
        lane_send(lane, note_of(NOTE_FORGET, 0, range_map_cover(&exports->map, some)));
    for (size_t i = some.first; i < some.end; i++) {
        struct exported *entry = export_at(lane, i);

        if (!exports->are_listed)
            lane_send(lane, note_of(NOTE_FORGET, entry->identity, entry->range));
        free(entry);
    }
    range_map_remove(&exports->map, some);
}

static void withdraw_one(struct lane *lane, size_t index)
{
    withdraw(lane, (struct indexes){index, index + 1});
}

/* Evicting the oldest would miss every time on a cycle through one more than fit. */
static void evict_at_random(struct lane *lane)
{
    struct exports *exports = &lane->exports;
    size_t index;

    do
        index = (size_t)rand_r(&exports->seed) % exports->map.count;
    while (export_at(lane, index)->ticket == exports->ticket);
    withdraw_one(lane, index);
}

/* Only a region's extent is known. Any other tensor may fill the whole of its reservation. */
void exports_forget(void *context, const shunt_allocation *allocation)
{
    struct lane *lane = context;
    uint64_t base = (uintptr_t)allocation->base;
    struct indexes some =
        range_map_overlaps(&lane->exports.map, (struct address_range){base, allocation->size});

    if (!allocation->region) {
        while (some.first > 0 && range_holds(export_at(lane, some.first - 1)->reservation, base))
            some.first--;
        while (some.end < lane->exports.map.count &&
               range_holds(export_at(lane, some.end)->reservation, base))
            some.end++;
    }
    withdraw(lane, some);
}

void exports_on_unopened(struct lane *lane, const struct note *note)
{
    if (lane->exports.are_listed) {
        withdraw(lane, range_map_overlaps(&lane->exports.map, note_range(note)));
        return;
    }
    for (size_t i = lane->exports.map.count; i-- > 0;)
        if (export_at(lane, i)->identity == le64toh(note->buffer_id))
            withdraw_one(lane, i);
}

/* ---- The search for freed ones ---- */

static bool is_freed(const struct exported *entry)
{
    struct buffer buffer;

    return !buffer_find((const void *)entry->range.base, &buffer) || !exported_is(entry, &buffer);
}

/* Whether it has reached the end. Those that are in use cost no query. */
static bool search_on(struct lane *lane)
{
    struct exports *exports = &lane->exports;
    size_t index = range_map_search(&exports->map, exports->cursor);

    for (unsigned queries = 0; index < exports->map.count && queries < QUERIES_PER_STEP;) {
        struct exported *entry = export_at(lane, index);
        bool was_used = entry->was_used;

        entry->was_used = false;
        queries += !was_used;
        if (!was_used && is_freed(entry))
            withdraw_one(lane, index);
        else
            index++;
    }
    exports->cursor = index < exports->map.count ? export_at(lane, index)->range.base : 0;
    return index == exports->map.count;
}

static void schedule_search(struct lane *lane, int times_per_timeout)
{
    lane->host->alarm_start(lane->host, &lane->exports.alarm,
                            lane->idle_timeout / times_per_timeout);
}

/* A peer that is not reading gets only one note. */
static void on_alarm(shunt_alarm *alarm)
{
    struct lane *lane = container_of(alarm, struct lane, exports.alarm);
    struct exports *exports = &lane->exports;
    bool is_over = search_on(lane);

    if (exports->map.count == 0)
        return;
    if (is_over && exports->are_listed && !exports->awaits_answer) {
        exports->awaits_answer = true;
        lane_signal(lane, NOTE_ALIVE);
    }
    schedule_search(lane, is_over ? SEARCHES_PER_TIMEOUT : STEPS_PER_TIMEOUT);
}

/* ---- Adding ---- */

static shunt_status make_shareable(const struct exported *entry, void *shareable,
                                   CUmemAllocationHandleType type)
{
    CUmemGenericAllocationHandle handle;
    shunt_status status =
        driver_check(driver.cuMemRetainAllocationHandle(&handle, (void *)entry->range.base),
                     "cuMemRetainAllocationHandle");

    if (status != SHUNT_OK)
        return status;
    keep_off_standard_streams(process_host);
    status = driver_check(driver.cuMemExportToShareableHandle(shareable, handle, type, 0),
                          "cuMemExportToShareableHandle");
    driver.cuMemRelease(handle);
    return status;
}

static shunt_status make_handle(struct exported *entry, int *fd)
{
    CUipcMemHandle legacy = {0};
    struct gpu_scope scope;
    shunt_status status = gpu_enter(entry->gpu, &scope);

    if (status != SHUNT_OK)
        return status;
    if (entry->way == WAY_DESCRIPTOR) {
        status = make_shareable(entry, fd, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    } else if (entry->way == WAY_FABRIC) {
        status = make_shareable(entry, entry->handle, CU_MEM_HANDLE_TYPE_FABRIC);
    } else {
        status =
            driver_check(driver.cuIpcGetMemHandle(&legacy, entry->range.base), "cuIpcGetMemHandle");
        memcpy(entry->handle, &legacy, sizeof legacy);
    }
    gpu_leave(&scope);
    return status;
}

/* A peer that takes no lists finds all but the descriptor in each ticket. */
static bool announce(struct lane *lane, const struct exported *entry, int fd)
{
    bool is_listed = lane->exports.are_listed;
    struct export_note whole = {
        .note = note_of(is_listed ? NOTE_EXPORT : NOTE_DESCRIPTOR, entry->identity, entry->range),
        .way = (uint8_t)entry->way,
        .process = *own_process(),
        .gpu = entry->gpu->uuid};

    if (!is_listed)
        return fd < 0 || lane->link->send_note(lane->link, &whole.note, sizeof whole.note, fd);
    memcpy(whole.handle, entry->handle, HANDLE_SIZE);
    if (!lane->link->send_note(lane->link, &whole, sizeof whole, fd))
        return false;
    lane->exports.untaken += fd >= 0;
    return true;
}

static shunt_status share(struct lane *lane, struct exported *entry)
{
    int fd = -1;
    shunt_status status = make_handle(entry, &fd);

    if (status != SHUNT_OK)
        return status;
    if (!announce(lane, entry, fd))
        status = SHUNT_WOULD_BLOCK;
    if (fd >= 0)
        close(fd);
    return status;
}

static void make_room(struct lane *lane, struct address_range range)
{
    struct exports *exports = &lane->exports;
    size_t limit =
        exports->are_listed ? exports->limit : min_size(exports->limit, UNLISTED_EXPORTS_MAX);

    /* Whatever was at these addresses has been freed, though the program may not have said. */
    withdraw(lane, range_map_overlaps(&exports->map, range));
    if (exports->map.count >= limit)
        evict_at_random(lane);
}

shunt_status exports_add(struct lane *lane, const struct buffer *buffer, enum way way,
                         struct exported **added)
{
    struct range_map *map = &lane->exports.map;
    struct exported *entry = malloc(sizeof *entry);

    if (!entry)
        return out_of_memory(process_host);
    *entry = (struct exported){.range = {buffer->base, buffer->size},
                               .reservation = {buffer->reservation, buffer->reservation_size},
                               .gpu = buffer->gpu,
                               .identity = buffer_identity(buffer),
                               .way = way};
    make_room(lane, entry->range);
    if (!range_map_add(map, &entry->range)) {
        free(entry);
        return out_of_memory(process_host);
    }

    shunt_status status = share(lane, entry);
    if (status != SHUNT_OK) {
        range_map_remove(map, range_map_overlaps(map, entry->range));
        free(entry);
        return status;
    }
    if (map->count == 1)
        schedule_search(lane, SEARCHES_PER_TIMEOUT);
    *added = entry;
    return SHUNT_OK;
}

/* ---- The lane's life ---- */

void exports_open(struct lane *lane)
{
    int64_t limit = lane->host->setting_number(lane->host, "SHUNT_GPU_MAPPINGS");

    /* A limit within one ticket would leave nothing to evict. */
    lane->exports = (struct exports){.limit = limit > LISTED_MAX ? (size_t)limit : EXPORTS_MAX,
                                     .seed = (unsigned)monotonic_time(),
                                     .alarm.ring = on_alarm};
}

void exports_close(struct lane *lane)
{
    struct range_map *map = &lane->exports.map;

    lane->host->alarm_stop(lane->host, &lane->exports.alarm);
    for (size_t i = 0; i < map->count; i++)
        free(export_at(lane, i));
    range_map_remove(map, (struct indexes){0, map->count});
}
