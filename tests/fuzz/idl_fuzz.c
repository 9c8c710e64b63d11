/*
 * shuntc, from the text of a file to that of its outputs. What follows a form feed in the input is
 * other.proto, which the rest may import.
 */
#include <limits.h>
#include <unistd.h>

#include "emit/emit.h"
#include "fuzz/fuzz.h"

const char fuzzer_name[] = "idl";

static char folder[PATH_MAX / 2], main_path[PATH_MAX], other_path[PATH_MAX];
static void **blocks;
static size_t block_count, block_capacity, lasting_count;

/* In place of allocate.c: each block is apart, for ASan, and is freed after its input. */
void *allocate(size_t size)
{
    if (block_count == block_capacity) {
        block_capacity = 2 * block_capacity + 1024;
        blocks = realloc(blocks, block_capacity * sizeof *blocks);
        REQUIRE(blocks);
    }
    blocks[block_count] = calloc(1, size + !size);
    REQUIRE(blocks[block_count]);
    return blocks[block_count++];
}

static void remove_files(void)
{
    unlink(main_path);
    unlink(other_path);
    rmdir(folder);
}

/* shuntc's static tables and buffers get their memory now, since that must not be freed. */
static void set_up(void)
{
    const char *temporary = getenv("TMPDIR");

    snprintf(folder, sizeof folder, "%s/shunt-fuzz-XXXXXX", temporary ? temporary : "/tmp");
    REQUIRE(mkdtemp(folder));
    snprintf(main_path, sizeof main_path, "%s/main.proto", folder);
    snprintf(other_path, sizeof other_path, "%s/other.proto", folder);
    atexit(remove_files);
    reserved_as_global("plain_name");
    emit_wrapped(&(struct text){0}, NULL, "%*s", 1 << 20, "");
    lasting_count = block_count;
}

static void write_file(const char *path, shunt_bytes text)
{
    unlink(path); /* quicker than truncating, which some file systems answer with a sync */
    if (text.size == 0 && path == other_path)
        return;

    FILE *file = fopen(path, "wbe");
    REQUIRE(file);
    REQUIRE(text.size == 0 || fwrite(text.data, text.size, 1, file) == 1);
    fclose(file);
}

static void emit_everything(const struct compiler *compiler, const struct file *file)
{
    struct text out = {0};

    emit_header(&out, file);
    emit_source(&out, file);
    if (file_has_services(file))
        emit_skeleton(&out, file);
    REQUIRE(out.size > 0 && strlen(out.data) == out.size);
    emit_descriptor_set(&out, compiler->files);
}

/* NULL if it is refused. `*said` is the size of the messages. */
static struct file *check_quietly(struct compiler *compiler, size_t *said)
{
    FILE *real = stderr;
    char *messages;

    stderr = open_memstream(&messages, said);

    struct file *file = load_input(compiler, main_path);
    if (!compiler->report.errors) {
        shapes_compute(compiler);
        names_assign(compiler);
    }
    fclose(stderr);
    stderr = real;
    free(messages);
    return compiler->report.errors ? NULL : file;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct compiler compiler = {.root.kind = DECL_PACKAGE};
    const uint8_t *feed = size > 0 ? memchr(data, '\f', size) : NULL;
    shunt_bytes input = {data, size};
    size_t said;

    if (!lasting_count)
        set_up();
    write_file(main_path, take_bytes(&input, feed ? (size_t)(feed - data) : size));
    write_file(other_path, input);
    list_add(compiler.include_path, folder);

    const struct file *file = check_quietly(&compiler, &said);
    REQUIRE(file ? !file->is_broken : said > 0);
    if (file)
        emit_everything(&compiler, file);
    while (block_count > lasting_count)
        free(blocks[--block_count]);
    return 0;
}
