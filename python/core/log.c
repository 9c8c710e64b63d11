/* Keeps Shunt's log until Python takes it, since the thread that logs must not wait for the GIL. */
#include "operation.h"

enum {
    LINES_MAX = 4096
};

struct line {
    struct line *next;
    shunt_log_level level;
    char text[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct line *first, **end = &first;
static atomic_size_t count;
static size_t dropped;

static void keep_line(shunt_log_level level, const char *text, void *arg)
{
    size_t size = strlen(text) + 1;
    struct line *line = count < LINES_MAX ? malloc(sizeof *line + size) : NULL;

    (void)arg;
    pthread_mutex_lock(&lock);
    if (line) {
        *line = (struct line){.level = level};
        memcpy(line->text, text, size);
        *end = line;
        end = &line->next;
        count++;
    }
    dropped += !line;
    pthread_mutex_unlock(&lock);
    hub_tell_of_log();
}

void log_start(void)
{
    shunt_log_set_handler(keep_line, NULL);
}

void log_forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    first = NULL;
    end = &first;
    count = dropped = 0;
}

bool log_has_lines(void)
{
    return count > 0;
}

/* (level, text, how many lines were dropped before now), or None. */
PyObject *log_take(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    pthread_mutex_lock(&lock);

    struct line *line = first;
    size_t missed = line ? dropped : 0;
    if (line && !(first = line->next))
        end = &first;
    count -= line != NULL;
    dropped -= missed;
    pthread_mutex_unlock(&lock);
    if (!line)
        return Py_NewRef(Py_None);

    PyObject *taken = Py_BuildValue("(isn)", (int)line->level, line->text, (Py_ssize_t)missed);
    free(line);
    return taken;
}

PyObject *log_set_level(PyObject *module, PyObject *level)
{
    long number = PyLong_AsLong(level);

    (void)module;
    if (number == -1 && PyErr_Occurred())
        return NULL;
    shunt_log_set_level((shunt_log_level)number);
    return Py_NewRef(Py_None);
}
