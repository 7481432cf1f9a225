/* gsq-info: describes the library and the machine, and checks options. */
#include "base/terminal.h"
#include "codecs/descriptor.h"
#include "codecs/registry.h"
#include "gpu/kernel_list.h"
#include "options/keys.h"
#include "options/options.h"
#include "sys/cpu.h"
#include "sys/launcher.h"
#include "sys/machine.h"
#include "tools/info/gpus.h"

#include <getopt.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_USAGE = 2, TEXT_SIZE = 8192, CONTINUE = -1 };

static const char usage[] =
    "Usage: gsq-info [-a] [-o OPTIONS] [NAME...]\n"
    "Without arguments, shows the version, MPI, the machine, the codecs and every key.\n"
    "It says whether GPU kernels are built, and runs their known-answer test on each GPU that\n"
    "CUDA_VISIBLE_DEVICES shows. Under mpirun or srun it shows the machine as each rank sees it.\n"
    "\n"
    "  -o, --options OPTIONS  check OPTIONS, followed by GSQ_CONFIG and GSQ_OPTIONS\n"
    "  NAME...                show the settings that tensors with these names get\n"
    "  -a, --all              show the rest too, with the codecs of any plug-ins\n"
    "  -h, --help             show this help\n"
    "  -V, --version          show the version\n"
    "\n"
    "Example: gsq-info -o 'topk, ratio=1%; *.bias: none' fc.weight fc.bias\n";

typedef struct {
    const char *options;
    char **names; /* ending in NULL */
    bool all;
} arguments;

/* Returns CONTINUE or an exit status. */
static int read_arguments(int argc, char **argv, arguments *wanted)
{
    static const struct option flags[] = {{"options", required_argument, NULL, 'o'},
                                          {"all", no_argument, NULL, 'a'},
                                          {"help", no_argument, NULL, 'h'},
                                          {"version", no_argument, NULL, 'V'},
                                          {0}};
    for (int flag; (flag = getopt_long(argc, argv, "o:ahV", flags, NULL)) != -1;) {
        switch (flag) {
        case 'a': wanted->all = true; break;
        case 'h': fputs(usage, stdout); return EXIT_SUCCESS;
        case 'V': printf("gsq-info (gradsqueeze) %s\n", gsq_version()); return EXIT_SUCCESS;
        case 'o':
            if (wanted->options) {
                fputs("gsq-info: give -o once, with ';' between rules\n", stderr);
                return EXIT_USAGE;
            }
            wanted->options = optarg;
            break;
        default: fputs("Try 'gsq-info --help'.\n", stderr); return EXIT_USAGE;
        }
    }
    wanted->names = argv + optind;
    for (char **name = wanted->names; *name && !wanted->options; name++) {
        if (!strchr(*name, '='))
            continue;
        fputs("gsq-info: taking '", stderr);
        gsq_print_escaped(stderr, *name);
        fputs("' for a tensor's name; options go after -o\n", stderr);
    }
    wanted->all |= !wanted->options && !*wanted->names;
    return CONTINUE;
}

static void show_versions(void)
{
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, major, minor;
    MPI_Get_library_version(library, &length);
    MPI_Get_version(&major, &minor);
    printf("gradsqueeze %s, codec ABI %d\n", gsq_version(), GSQ_CODEC_ABI);
    printf("MPI %d.%d: %.*s\n", major, minor, (int)strcspn(library, ",\n"), library);
    printf("GPU kernels: %s\n",
           gsq_gpu_image() ? "built" : "not built, so GPU tensors are staged through host memory");
}

static void describe_topology(FILE *out)
{
    gsq_machine *machine;
    if (gsq_machine_open(&machine) != GSQ_OK) {
        fprintf(out, "  topology unknown: %s\n", gsq_last_error());
        return;
    }
    const gsq_machine_info *m = gsq_machine_describe(machine);
    fprintf(out,
            "  cores: %zu of %zu, packages: %zu, NUMA nodes: %zu, memory: %zu MiB\n"
            "  caches: L1 %zu KiB, L2 %zu KiB, L3 %zu KiB\n",
            m->cores, m->host_cores, m->packages, m->numa_nodes, m->memory_bytes >> 20,
            m->l1_bytes >> 10, m->l2_bytes >> 10, m->l3_bytes >> 10);
    gsq_machine_close(machine);
}

static void describe_machine(FILE *out)
{
    char host[128] = "";
    gethostname(host, sizeof host - 1);
    fprintf(out, "%s\n  instruction sets:", host);
    for (int simd = 0; simd < GSQ_SIMD_COUNT; simd++)
        if (gsq_simd_available((gsq_simd)simd))
            fprintf(out, " %s", gsq_simd_name((gsq_simd)simd));
    fprintf(out, " (best: %s)\n", gsq_simd_name(gsq_simd_best()));
    describe_topology(out);
    describe_gpus(out);
}

static void show_machines(int rank, int ranks)
{
    char text[TEXT_SIZE] = "a host that is out of memory\n";
    FILE *out = fmemopen(text, sizeof text - 1, "w");
    if (out) {
        describe_machine(out);
        fclose(out);
    }
    if (rank > 0)
        MPI_Ssend(text, TEXT_SIZE, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
    for (int from = 0; rank == 0 && from < ranks; from++) {
        if (from > 0)
            MPI_Recv(text, TEXT_SIZE, MPI_CHAR, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        printf("\nRank %d on %s", from, text);
    }
}

static void show_key(int indent, const gsq_key *key, const char *initial)
{
    char range[GSQ_VALUE_TEXT_SIZE];
    int used = printf("%*s%s=%s", indent, "", key->name, initial ? initial : "");
    printf("%*s %s", used < 24 ? 24 - used : 0, "", key->help ? key->help : "");
    if (key->type != GSQ_VALUE_TEXT)
        printf(" (%s)", gsq_value_range(key, range));
    putchar('\n');
}

static void show_codec(const gsq_codec *codec)
{
    const char *kind = codec->sparse ? "sparse" : "linear";
    printf("  %-9s %s (%s, version %u, feedback %s%s%s)\n", codec->name,
           codec->help ? codec->help : "", codec->block ? "block" : kind, (unsigned)codec->version,
           codec->feedback ? "on" : "off", codec->implies ? "; implies " : "",
           codec->implies ? codec->implies : "");
    for (size_t i = 0; i < codec->option_count; i++) {
        gsq_key key = gsq_codec_key(codec, i);
        char text[GSQ_VALUE_TEXT_SIZE];
        show_key(4, &key, gsq_value_format(&key, gsq_codec_default(codec, i), text));
    }
}

static void show_keys(const char *title, const gsq_key *keys)
{
    printf("\n%s\n", title);
    for (; keys->name; keys++)
        show_key(2, keys, keys->initial);
}

static void show_reference(void)
{
    puts("\nCodecs, with their keys and defaults");
    const gsq_codec *codec;
    for (size_t i = 0; (codec = gsq_codec_at(i)); i++)
        show_codec(codec);
    puts("  adaptive  chooses a codec for each tensor from its statistics\n"
         "  auto      chooses the fastest codecs for this job within the error budget");
    show_keys("Keys of any rule", gsq_tensor_keys);
    show_keys("Context-wide keys", gsq_context_keys);
    show_keys("Context-wide keys that may differ between ranks", gsq_local_keys);
    putchar('\n');
}

/* The codec's own keys, and those of the library that the rules have changed. */
static void show_tensor(const gsq_options *options, const char *name)
{
    gsq_tensor_settings settings;
    gsq_options_tensor(options, name, &settings);
    const gsq_codec *codec = settings.codec;
    gsq_print_escaped(stdout, name);
    printf(": codec=%s", gsq_choice_name(settings.policy, codec));
    char text[GSQ_VALUE_TEXT_SIZE];
    if (codec) {
        double values[GSQ_CODEC_MAX_OPTIONS];
        gsq_options_codec(options, name, codec, values);
        for (size_t i = 0; i < codec->option_count; i++) {
            gsq_key key = gsq_codec_key(codec, i);
            printf(", %s=%s", key.name, gsq_value_format(&key, values[i], text));
        }
        if (settings.feedback == GSQ_FEEDBACK_DEFAULT)
            settings.feedback = codec->feedback ? GSQ_FEEDBACK_ON : GSQ_FEEDBACK_OFF;
    }
    gsq_tensor_settings defaults = {0};
    gsq_keys_reset(gsq_tensor_keys, &defaults);
    for (const gsq_key *key = gsq_tensor_keys; key->name; key++)
        if (!gsq_key_equal(key, &settings, &defaults))
            printf(", %s=%s", key->name, gsq_key_format(key, &settings, text));
    putchar('\n');
}

static int run(const arguments *wanted, int rank, int ranks)
{
    if (wanted->all && rank == 0)
        show_versions();
    if (wanted->all)
        show_machines(rank, ranks);
    gsq_options *options = NULL;
    gsq_status status = gsq_options_load(wanted->options, &options);
    if (wanted->all && rank == 0)
        show_reference();
    if (status != GSQ_OK) {
        fflush(stdout);
        fprintf(stderr, "gsq-info: %s\n", gsq_last_error());
        return EXIT_FAILURE;
    }
    if (rank == 0) {
        fputs("Options: ", stdout);
        gsq_print_escaped(stdout, gsq_options_text(options));
        putchar('\n');
    }
    for (char **name = wanted->names; rank == 0 && *name; name++)
        show_tensor(options, *name);
    gsq_options_free(options);
    return EXIT_SUCCESS;
}

/* Alone, MPI is not started: that is slow, and a broken MPI is a reason to run this program. */
static int run_in_job(const arguments *wanted)
{
    if (!gsq_launcher_is_present())
        return run(wanted, 0, 1);
    int rank, ranks;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int result = run(wanted, rank, ranks);
    char complaint[GSQ_LAUNCHER_COMPLAINT_SIZE];
    if (gsq_launcher_is_unknown(ranks, complaint))
        fprintf(stderr, "gsq-info: warning: %s\n", complaint);
    fflush(stdout);
    MPI_Finalize();
    return result;
}

int main(int argc, char **argv)
{
    arguments wanted = {0};
    int result = read_arguments(argc, argv, &wanted);
    if (result == CONTINUE)
        result = run_in_job(&wanted);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fputs("gsq-info: cannot write the output\n", stderr);
        return EXIT_FAILURE;
    }
    return result;
}
