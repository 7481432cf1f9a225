/* gsq-run: becomes the program, with the drop-in preloaded. */
#include "base/terminal.h"
#include "dropin/marker.h"
#include "sys/launcher.h"
#include "tools/run/program.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libgradsqueeze-mpi.so.0"

/* As with env and timeout. */
enum { OWN_FAILURE = 125, CANNOT_RUN = 126, NOT_FOUND = 127 };

static const char usage[] =
    "Usage: mpirun -np N gsq-run [-o OPTIONS]... PROGRAM [ARG...]\n"
    "Runs an MPI program, compressing the gradients in its MPI_Allreduce calls.\n"
    "The program must load MPI as a shared library. If it never calls MPI, a warning says so.\n\n"
    "  -o, --options OPTIONS  such as int8, 'topk, ratio=1%' or report=only; gsq-info lists them\n"
    "  -h, --help             print this\n"
    "      --version          print the version\n";

__attribute__((format(printf, 2, 3))) static _Noreturn void fail(int status, const char *format,
                                                                 ...)
{
    char text[2 * PATH_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    gsq_print_message("gsq-run", text);
    exit(status);
}

static void append_to_variable(const char *name, const char *separator, const char *value)
{
    const char *old = getenv(name);
    bool has_old = old && *old;
    char *joined;
    if (asprintf(&joined, "%s%s%s", has_old ? old : "", has_old ? separator : "", value) < 0 ||
        setenv(name, joined, 1) != 0)
        fail(OWN_FAILURE, "cannot set %s: %s", name, strerror(errno));
    free(joined);
}

/* The way from the installed programs to the installed libraries, which holds wherever the whole
 * installation is moved. */
static void way_to_libdir(char way[PATH_MAX])
{
    const char *from = GSQ_BINDIR "/", *to = GSQ_LIBDIR "/";
    size_t common = 0, used = 0;
    for (size_t i = 0; from[i] && from[i] == to[i]; i++)
        common = from[i] == '/' ? i + 1 : common;
    for (size_t i = common; from[i] && used + sizeof "../" < PATH_MAX; i++)
        if (from[i] == '/' && i > common && from[i - 1] != '/')
            used += (size_t)snprintf(way + used, PATH_MAX - used, "../");
    snprintf(way + used, PATH_MAX - used, "%s", to + common);
}

static bool holds_library(const char *base, const char *way, char folder[PATH_MAX])
{
    char path[3 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/" LIBRARY, base, way);
    if (access(path, R_OK) != 0)
        return false;
    *strrchr(path, '/') = '\0';
    return realpath(path, folder) != NULL;
}

static void find_library(char folder[PATH_MAX])
{
    char own[PATH_MAX] = "", way[PATH_MAX];
    if (realpath("/proc/self/exe", own))
        *strrchr(own, '/') = '\0';
    way_to_libdir(way);
    if (!holds_library(own, ".libs", folder) && /* in the build tree */
        !holds_library(own, way, folder) && !holds_library("", GSQ_LIBDIR, folder))
        fail(OWN_FAILURE, "cannot find " LIBRARY " in %s/%s or in " GSQ_LIBDIR, own, way);
}

/* After what is there already, since a sanitizer's library has to come first. LD_PRELOAD cannot
 * hold a space, but the search path can. */
static void preload(const char *folder)
{
    char path[PATH_MAX + sizeof LIBRARY];
    snprintf(path, sizeof path, "%s/" LIBRARY, folder);
    if (strchr(folder, ':'))
        fail(OWN_FAILURE, "cannot preload %s: the loader takes no path with a colon", path);
    if (strchr(folder, ' '))
        append_to_variable("LD_LIBRARY_PATH", ":", folder);
    append_to_variable("LD_PRELOAD", ":", strchr(folder, ' ') ? LIBRARY : path);
}

/* A static program without MPI may start the one that has it, as a container's runtime does. */
static void prepare_for(const char *program)
{
    program_facts facts;
    program_inspect(program, &facts);
    if (facts.holds_mpi)
        fail(OWN_FAILURE,
             "'%s' has MPI linked in statically, where the drop-in cannot reach it. Link it with a "
             "shared MPI, the one that gradsqueeze was built for",
             program);
    if (facts.is_static && gsq_launcher_is_first_rank())
        gsq_print_message(
            "gsq-run",
            "warning: the program is linked statically, so no MPI call of its own is compressed");

    char folder[PATH_MAX];
    find_library(folder);
    preload(folder);
    /* Open MPI 4 and 5 give their C library one name, so the loader would put the drop-in's under
     * the program's Fortran libraries. A C program names that library itself, and gets its own. */
    if (*facts.indirect_mpi && !strpbrk(facts.indirect_mpi, ": "))
        append_to_variable("LD_PRELOAD", ":", facts.indirect_mpi);
    gsq_marker_create();
}

int main(int argc, char **argv)
{
    setvbuf(stderr, NULL, _IOLBF, 0); /* so that the lines of several ranks stay whole */
    static const struct option flags[] = {{"options", required_argument, NULL, 'o'},
                                          {"help", no_argument, NULL, 'h'},
                                          {"version", no_argument, NULL, 'V'},
                                          {0}};
    for (int flag; (flag = getopt_long(argc, argv, "+o:h", flags, NULL)) != -1;) {
        switch (flag) {
        case 'o': append_to_variable("GSQ_DROPIN_OPTIONS", "\n", optarg); break;
        case 'h': return fputs(usage, stdout) < 0;
        case 'V': return puts("gsq-run (gradsqueeze) " PACKAGE_VERSION) < 0;
        default: fail(OWN_FAILURE, "try --help");
        }
    }
    if (optind == argc) {
        fputs(usage, stderr);
        return OWN_FAILURE;
    }
    prepare_for(argv[optind]);
    execvp(argv[optind], argv + optind);
    fail(errno == ENOENT || errno == ENOTDIR ? NOT_FOUND : CANNOT_RUN, "cannot run '%s': %s",
         argv[optind], strerror(errno));
}
