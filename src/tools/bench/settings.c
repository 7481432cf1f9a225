#include "settings.h"

#include "base/names.h"
#include "base/numbers.h"
#include "models.h"

#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_WARMUP = 3, DGC_WARMUP = 200, MAX_STEPS = 1000000, MAX_TENSORS = 1000000 };
#define MAX_SIZE 0x1p40

const char settings_usage[] =
    "Usage: mpirun -np N gsq-bench [FLAG...] [OPTIONS...]\n"
    "Times gradsqueeze beside plain MPI, and checks its results. Each OPTIONS is a codec or a\n"
    "whole options string, such as 'codec=topk, ratio=1%'. Without any, the main codecs run.\n"
    "\n"
    "Workloads, any number (default: --model resnet18). Numbers may end in K, M or G (x 1024).\n"
    "  -m, --model NAME       resnet18, resnet50 or gpt2, against one MPI call on a flat buffer\n"
    "  -n, --count N          one buffer of N elements; 1 measures latency\n"
    "  -s, --sweep FROM:TO    one buffer of FROM to TO bytes, growing fourfold\n"
    "  -t, --tensors NxM      N tensors of M elements in one call, against N MPI calls\n"
    "      --requests NxM     the same as N non-blocking calls, against N of MPI_Iallreduce\n"
    "      --scale N          repeat each model N times\n"
    "      --dtype TYPE       f32 (default), f64, f16 or bf16\n"
    "      --data KIND        normal (default), or heavy: heavy-tailed, with a drifting scale\n"
    "      --gpu              put the tensors on a CUDA GPU, the ranks of a host taking them in\n"
    "                         turn; the plain sums then copy to pinned host memory and back\n"
    "Timing:\n"
    "  -o, --options OPTIONS  the same as a bare OPTIONS\n"
    "  -r, --repeats N        timed rounds (default 5)\n"
    "  -w, --warmup N         untimed steps for the OPTIONS after it, or for all if none follow\n"
    "                         (default 3; dgc reaches its ratio after 200)\n"
    "      --baseline WHICH   best (default): the faster of MPI_Allreduce and a ring; mpi; none\n"
    "      --link GBITS       the link's speed in Gbit/s (default: measure it)\n"
    "      --overlap          also start, sleep as long as the reduction takes, and wait\n"
    "Checks and output:\n"
    "      --max-error X      fail if the relative L2 error of a timed step exceeds X\n"
    "      --no-probe         ask only that sums point the right way, for options that rescale or\n"
    "                         drop values on purpose (a tiny clip, Nesterov, bias correction)\n"
    "  -j, --json             print JSON in place of tables\n"
    "  -h, --help, -V, --version\n"
    "\n"
    "Exit status: 0 if all checks passed, 1 if one failed, 2 if the benchmark could not run.\n";

__attribute__((format(printf, 2, 3))) static void complain(settings *s, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!s->problem[0])
        vsnprintf(s->problem, sizeof s->problem, format, arguments);
    va_end(arguments);
}

/* Reads a whole number from 1 to `most` and moves past it; returns 0 if there is none. */
static size_t scan_size(const char **text, double most)
{
    static const char units[] = "KMG";
    if (!isdigit((unsigned char)**text))
        return 0;
    char *end;
    double value = strtod(*text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        value = ldexp(value, 10 * (int)(unit - units + 1));
        end += 1 + (end[1] == 'i');
    }
    *text = end + (*end == 'B');
    return value <= most && value == floor(value) ? (size_t)value : 0;
}

static size_t parse_size(settings *s, const char *flag, const char *text, double most)
{
    const char *at = text;
    size_t value = scan_size(&at, most);
    if (!value || *at)
        complain(s, "%s takes a whole number from 1 to %.0f, not '%s'", flag, most, text);
    return value;
}

static bool scan_pair(const char *text, char separator, size_t pair[2])
{
    pair[0] = scan_size(&text, MAX_SIZE);
    if (!pair[0] || tolower((unsigned char)*text++) != separator)
        return false;
    pair[1] = scan_size(&text, MAX_SIZE);
    return pair[1] && !*text;
}

static double parse_positive(settings *s, const char *flag, const char *text)
{
    char *end;
    double value = strtod(text, &end);
    if (*end || !isfinite(value) || value <= 0)
        complain(s, "%s takes a number above 0, not '%s'", flag, text);
    return value;
}

/* The position of text among choices written as "a, b, c". */
static int parse_choice(settings *s, const char *flag, const char *text, const char *choices)
{
    char choice[16];
    const char *at = choices;
    for (int index = 0, used; sscanf(at, "%15[^,]%n", choice, &used) == 1; index++) {
        if (gsq_names_equal(text, choice))
            return index;
        at += used + strspn(at + used, ", ");
    }
    complain(s, "%s takes one of %s, not '%s'", flag, choices, text);
    return 0;
}

static void add_workload(settings *s, workload_spec spec)
{
    if (s->workload_count == MAX_WORKLOADS)
        complain(s, "at most %d workloads fit in one run", MAX_WORKLOADS);
    else
        s->workloads[s->workload_count++] = spec;
}

static void add_options(settings *s, const char *text, size_t warmup)
{
    if (s->option_set_count == MAX_OPTION_SETS)
        complain(s, "at most %d options strings fit in one run", MAX_OPTION_SETS);
    else
        s->option_sets[s->option_set_count++] = (option_set){text, warmup};
}

static void add_model(settings *s, const char *name)
{
    const network *model = &networks[parse_choice(s, "--model", name, NETWORK_NAMES)];
    add_workload(s, (workload_spec){WORKLOAD_MODEL, .model = model});
}

static void add_count(settings *s, const char *text)
{
    size_t count = parse_size(s, "--count", text, MAX_SIZE);
    add_workload(s, (workload_spec){WORKLOAD_COUNT, .size = count});
}

static void add_sweep(settings *s, const char *text)
{
    size_t bytes[2];
    if (!scan_pair(text, ':', bytes) || bytes[0] > bytes[1]) {
        complain(s, "--sweep takes rising sizes of at most 1024G, as in 64K:256M, not '%s'", text);
        return;
    }
    for (size_t size = bytes[0]; size <= bytes[1]; size *= 4)
        add_workload(s, (workload_spec){.kind = WORKLOAD_BYTES, .size = size});
}

static void add_tensors(settings *s, const char *text, bool nonblocking)
{
    size_t pair[2];
    if (!scan_pair(text, 'x', pair) || pair[0] > MAX_TENSORS)
        complain(s, "%s takes at most %d tensors and their size, as in 200x100, not '%s'",
                 nonblocking ? "--requests" : "--tensors", MAX_TENSORS, text);
    else
        add_workload(s, (workload_spec){WORKLOAD_TENSORS, .tensors = pair[0], .size = pair[1],
                                        .nonblocking = nonblocking});
}

enum {
    BARE = 1,
    REQUESTS = 256,
    SCALE,
    DTYPE,
    DATA,
    GPU,
    BASELINE,
    LINK,
    OVERLAP,
    MAX_ERROR,
    NO_PROBE
};

static const struct option flags[] = {
    {"model", required_argument, NULL, 'm'},
    {"count", required_argument, NULL, 'n'},
    {"sweep", required_argument, NULL, 's'},
    {"tensors", required_argument, NULL, 't'},
    {"requests", required_argument, NULL, REQUESTS},
    {"scale", required_argument, NULL, SCALE},
    {"dtype", required_argument, NULL, DTYPE},
    {"data", required_argument, NULL, DATA},
    {"gpu", no_argument, NULL, GPU},
    {"options", required_argument, NULL, 'o'},
    {"repeats", required_argument, NULL, 'r'},
    {"warmup", required_argument, NULL, 'w'},
    {"baseline", required_argument, NULL, BASELINE},
    {"link", required_argument, NULL, LINK},
    {"overlap", no_argument, NULL, OVERLAP},
    {"max-error", required_argument, NULL, MAX_ERROR},
    {"no-probe", no_argument, NULL, NO_PROBE},
    {"json", no_argument, NULL, 'j'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

static void apply_flag(settings *s, int flag, const char *value, const char *written)
{
    switch (flag) {
    case 'm': add_model(s, value); break;
    case 'n': add_count(s, value); break;
    case 's': add_sweep(s, value); break;
    case 't': add_tensors(s, value, false); break;
    case REQUESTS: add_tensors(s, value, true); break;
    case 'r': s->repeats = parse_size(s, "--repeats", value, MAX_STEPS); break;
    case SCALE: s->scale = parse_size(s, "--scale", value, 1000); break;
    case DTYPE: s->dtype = parse_choice(s, "--dtype", value, "f32, f64, f16, bf16"); break;
    case DATA: s->data = parse_choice(s, "--data", value, "normal, heavy"); break;
    case BASELINE: s->baseline = parse_choice(s, "--baseline", value, "best, mpi, none"); break;
    case LINK: s->link_speed = parse_positive(s, "--link", value) * 1e9 / 8; break;
    case MAX_ERROR: s->max_error = parse_positive(s, "--max-error", value); break;
    case GPU: s->gpu = true; break;
    case OVERLAP: s->overlap = true; break;
    case NO_PROBE: s->probe = false; break;
    case 'j': s->json = true; break;
    case 'h': s->help = true; break;
    case 'V': s->version = true; break;
    case ':': complain(s, "%s needs a value", written); break;
    default: complain(s, "unknown flag '%s'; try --help", written);
    }
}

static void add_default_options(settings *s)
{
    static const char *const codecs[] = {"fp16", "bf16", "int8",   "int4", "rot4",
                                         "rot2", "rot1", "onebit", "topk", "powersgd"};
    for (size_t i = 0; i < GSQ_COUNT_OF(codecs); i++)
        add_options(s, codecs[i], DEFAULT_WARMUP);
    add_options(s, "dgc", DGC_WARMUP);
}

void settings_parse(settings *s, int argc, char **argv)
{
    *s = (settings){.scale = 1, .repeats = 5, .max_error = INFINITY, .probe = true};
    size_t warmup = DEFAULT_WARMUP;
    bool warmup_is_last = false;
    /* "-" keeps bare arguments in their place; ":" tells a missing value from an unknown flag. */
    for (int flag; (flag = getopt_long(argc, argv, "-:m:n:s:t:o:r:w:jhV", flags, NULL)) != -1;) {
        if (flag == 'w') {
            warmup = parse_size(s, "--warmup", optarg, MAX_STEPS);
            warmup_is_last = true;
        } else if (flag == BARE || flag == 'o') {
            add_options(s, optarg, warmup);
            warmup_is_last = false;
        } else {
            apply_flag(s, flag, optarg, argv[optind - 1]);
        }
    }
    for (; optind < argc; warmup_is_last = false)
        add_options(s, argv[optind++], warmup);

    for (size_t i = 0; i < s->workload_count; i++)
        if (s->workloads[i].nonblocking && (s->gpu || s->overlap || s->workloads[i].size > INT_MAX))
            complain(s,
                     "--requests takes tensors below 2G elements, and neither --gpu nor --overlap");
    if (s->workload_count == 0)
        add_model(s, "resnet18");
    if (s->option_set_count == 0)
        add_default_options(s);
    for (size_t i = 0; warmup_is_last && i < s->option_set_count; i++)
        s->option_sets[i].warmup = warmup;
}
