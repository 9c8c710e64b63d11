#include "flags.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "usage: shuntc [OPTION]... FILE.proto...\n"
    "Writes C types, codecs and RPC stubs: a/kv.proto gives a/kv.shunt.h and a/kv.shunt.c.\n"
    "\n"
    "  -I, --proto_path DIR       look for imports in DIR or DIR:DIR; may be repeated (default: "
    ".)\n"
    "  -o, --out DIR              write below DIR (default: .)\n"
    "      --skeleton             also write a server to edit, a/kv.server.c, unless it exists\n"
    "      --bulk PKG.MSG.FIELD   treat a bytes field as (shunt.bulk); may be repeated\n"
    "      --with-imports         also generate the imported files whose types are used\n"
    "      --depfile FILE         write a make rule that lists every file read\n"
    "      --descriptor-set-out FILE\n"
    "                             write a FileDescriptorSet; without -o, write no C\n"
    "  -h, --help                 show this\n"
    "      --version              show the version\n";

static const struct option long_flags[] = {
    {"proto_path", required_argument, NULL, 'I'},
    {"out", required_argument, NULL, 'o'},
    {"skeleton", no_argument, NULL, 's'},
    {"bulk", required_argument, NULL, 'b'},
    {"with-imports", no_argument, NULL, 'w'},
    {"depfile", required_argument, NULL, 'd'},
    {"descriptor-set-out", required_argument, NULL, 'D'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},
    {0},
};

static _Noreturn void refuse(const char *message)
{
    fprintf(stderr, "shuntc: error: %s\nTry 'shuntc --help'.\n", message);
    exit(2);
}

static _Noreturn void refuse_unknown(const char *argument)
{
    struct guess guess = {.word = copy_text(argument, strcspn(argument, "="))};

    for (const struct option *flag = long_flags; flag->name; flag++)
        guess_offer(&guess, format("--%s", flag->name));
    refuse(format("unknown option '%s'%s", argument, guess_hint(&guess)));
}

static _Noreturn void answer(const char *text)
{
    exit(fputs(text, stdout) < 0 || fflush(stdout));
}

static void take(struct flags *flags, int letter, const char *argument)
{
    switch (letter) {
    case 'I':
        list_add(flags->include_path, argument);
        break;
    case 'o':
        flags->out = argument;
        break;
    case 's':
        flags->skeleton = true;
        break;
    case 'b':
        list_add(flags->bulk_fields, argument);
        break;
    case 'w':
        flags->with_imports = true;
        break;
    case 'd':
        flags->depfile = argument;
        break;
    case 'D':
        flags->descriptor_set = argument;
        break;
    default:
        answer(letter == 'h' ? usage : "shuntc " SHUNT_BUILD_VERSION "\n");
    }
}

struct flags flags_parse(int argc, char **argv)
{
    struct flags flags = {0};

    for (int letter; (letter = getopt_long(argc, argv, ":I:o:h", long_flags, NULL)) != -1;) {
        const char *last = argv[optind - 1];

        if (letter == '?')
            refuse_unknown(optopt && !starts_with(last, "--") ? format("-%c", optopt) : last);
        if (letter == ':')
            refuse(format("'%s' needs a value", last));
        if (optarg && !*optarg)
            refuse("an option's value is empty");
        take(&flags, letter, optarg ? optarg : "");
    }
    for (int i = optind; i < argc; i++)
        list_add(flags.inputs, argv[i]);
    if (!flags.inputs.count)
        refuse("no .proto file was named");
    if (!flags.out && (!flags.descriptor_set || flags.skeleton))
        flags.out = ".";
    return flags;
}
