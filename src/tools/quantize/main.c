/* gsq-quantize: quantises a model in safetensors files, or restores one. */
#include "base/rules_file.h"
#include "base/terminal.h"
#include "tools/quantize/job.h"
#include "tools/quantize/model.h"

#include <fcntl.h>
#include <getopt.h>
#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

static const char usage[] =
    "Usage: gsq-quantize [-o RULES | -f FILE] INPUT OUTPUT\n"
    "       gsq-quantize --restore INPUT OUTPUT\n"
    "Quantises the F32, F16 and BF16 tensors of a model, and prints each one's size and error.\n"
    "INPUT is a safetensors file, a model's folder, or the index of a sharded model. For the last\n"
    "two, OUTPUT is a new folder. Other tensors and the metadata are kept, and so are the scales\n"
    "of weights that are quantised already, as in an FP8 model. For a language model that\n"
    "transformers can load, use 'python -m gradsqueeze.quant' instead.\n"
    "\n"
    "  -o, --options RULES  such as 'int4, group=64; *embed*: int8; head.*: none'\n"
    "  -f, --file FILE      read the rules from a file\n"
    "  -r, --restore        turn a quantised file back into a float model\n"
    "  -q, --quiet          print only warnings and errors\n"
    "  -h, --help           show this help\n"
    "  -V, --version        show the version\n"
    "\n"
    "Keys, with their defaults:\n"
    "  format=int8       int1 to int16, uint1 to uint16, fp16 or none; also as a bare word\n"
    "  symmetric=auto    on does without zero points; auto is on for int2 to int16\n"
    "  per=auto          tensor, channel or group; auto is group if one is set, else channel\n"
    "  axis=0            of the channels; negative counts from the last\n"
    "  group=off         values that share a scale; 64 with per=group\n"
    "  scale=minmax      or percentile, entropy, mse or cosine: how the range is chosen\n"
    "  percentile=99.99  of the values that the method of that name keeps\n"
    "  min_dims=2        tensors with fewer dimensions are kept\n"
    "  min_size=0        tensors with fewer elements are kept\n";

enum { CARRY_ON = -1, EXIT_USAGE = 2 };

typedef struct {
    const char *rules, *rules_file, *input, *output;
    bool restore, quiet;
} command_line;

static int misuse(const char *problem)
{
    if (problem)
        fprintf(stderr, "gsq-quantize: %s\n", problem);
    fputs("Try 'gsq-quantize --help'.\n", stderr);
    return EXIT_USAGE;
}

static int read_arguments(int argc, char **argv, command_line *wanted)
{
    static const struct option flags[] = {{"options", required_argument, NULL, 'o'},
                                          {"file", required_argument, NULL, 'f'},
                                          {"restore", no_argument, NULL, 'r'},
                                          {"quiet", no_argument, NULL, 'q'},
                                          {"help", no_argument, NULL, 'h'},
                                          {"version", no_argument, NULL, 'V'},
                                          {0}};
    int sources = 0;
    for (int flag; (flag = getopt_long(argc, argv, "o:f:rqhV", flags, NULL)) != -1;) {
        sources += flag == 'o' || flag == 'f';
        switch (flag) {
        case 'o': wanted->rules = optarg; break;
        case 'f': wanted->rules_file = optarg; break;
        case 'r': wanted->restore = true; break;
        case 'q': wanted->quiet = true; break;
        case 'h': fputs(usage, stdout); return EXIT_SUCCESS;
        case 'V': printf("gsq-quantize (gradsqueeze) %s\n", gsq_version()); return EXIT_SUCCESS;
        default: return misuse(NULL);
        }
    }
    if (argc - optind != 2)
        return misuse("give an input and an output (-o takes rules, not the output)");
    if (sources > 1)
        return misuse("give -o or -f once; separate rules with ';'");
    if (sources && wanted->restore)
        return misuse("--restore takes no rules: the file says how it was quantised");
    wanted->input = argv[optind];
    wanted->output = argv[optind + 1];
    return CARRY_ON;
}

static gsq_status read_rules(const command_line *wanted, gsq_rules *rules)
{
    if (!wanted->rules_file)
        return gsq_rules_parse(wanted->rules, "--options", rules);
    char *text;
    GSQ_TRY(gsq_rules_read_file(wanted->rules_file, &text));
    gsq_status status = gsq_rules_parse(text, wanted->rules_file, rules);
    free(text);
    return status;
}

/* Otherwise the output file could take a closed stream's number, and get what is printed. */
static gsq_status fill_closed_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return GSQ_FAIL(GSQ_ERR_IO, "cannot open /dev/null in place of a closed stream");
    return GSQ_OK;
}

static gsq_status run(const command_line *wanted)
{
    gsq_rules rules;
    GSQ_TRY(fill_closed_streams());
    GSQ_TRY(read_rules(wanted, &rules));
    gsq_status status = model_check_rules(&rules);
    if (status == GSQ_OK)
        status = job_run(
            &(job_settings){wanted->input, wanted->output, &rules, wanted->restore, wanted->quiet});
    gsq_rules_free(&rules);
    return status;
}

int main(int argc, char **argv)
{
#ifdef M_MMAP_THRESHOLD
    /* By itself glibc would keep up to 64 MiB of freed tensors. Slabs stay below both sizes. */
    mallopt(M_MMAP_THRESHOLD, 2 << 20);
    mallopt(M_TRIM_THRESHOLD, 4 << 20);
#endif
    command_line wanted = {0};
    int result = read_arguments(argc, argv, &wanted);
    if (result != CARRY_ON)
        return fflush(stdout) == 0 ? result : EXIT_FAILURE;
    if (run(&wanted) == GSQ_OK)
        return EXIT_SUCCESS;
    fputs("gsq-quantize: ", stderr);
    gsq_print_escaped(stderr, gsq_last_error());
    fputc('\n', stderr);
    return EXIT_FAILURE;
}
