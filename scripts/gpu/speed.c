/* Times the block kernels against copies on the same GPU, and prints Markdown tables. With a path,
 * it also writes each codec's microseconds there, for torch_peer.py. */
#include "gpu/block.h"
#include "gpu/program.h"
#include "kernels/rows.h"
#include "support/random.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    ELEMENTS = 64 << 20,
    PIECE = 16384, /* elements in a task, as in a collective */
    MOST_TASKS = ELEMENTS / PIECE,
    REPEATS = 21,
    MODEL_COPIES = 5 /* used in turn, since one would stay in the L2 cache */
};

static const char *const names[] = {"",       "bf16",  "fp16", "int8", "int4",
                                    "onebit", "rot05", "rot1", "rot2", "rot4"};

static const gsq_cuda *cuda;
static gsq_gpu *gpu;
static float *input, *output, *residual;
static uint8_t *on_device, *on_host; /* encodings */
static gsq_gpu_task *pinned_tasks, *device_tasks;

/* ---- Timing ---- */

typedef struct {
    gsq_block_type type;
    gsq_gpu_task *tasks; /* `copies` lists of `count` */
    size_t count, copies;
    size_t elements, bytes; /* of one list */
    bool decodes;
    void *to; /* a copy of `bytes` from `from` instead, if not NULL */
    const void *from;
} job;

static void run(const job *j, size_t repeat)
{
    if (j->to)
        gsq_gpu_copy(gpu, j->to, j->from, j->bytes);
    else
        gsq_gpu_launch(gpu, gsq_gpu_block_kernel(j->type, j->decodes), j->count,
                       gsq_gpu_grid_height(j->count, PIECE, j->type),
                       j->tasks + repeat % j->copies * j->count);
}

static int by_value(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* The median, in microseconds. A long fill goes first, so that no run waits for the host. */
static double time_of(const job *j)
{
    enum { RUNS = MODEL_COPIES };
    static CUevent events[REPEATS + 1];
    for (size_t i = 0; i <= REPEATS && !events[i]; i++)
        CUDA_MUST(cuda->EventCreate(&events[i], 0));
    for (int i = 0; i < 8; i++)
        gsq_gpu_fill(gpu, output, 0, sizeof(float), ELEMENTS);
    run(j, 0);
    for (size_t i = 0; i <= REPEATS; i++) {
        CUDA_MUST(cuda->EventRecord(events[i], gsq_gpu_stream(gpu)));
        for (size_t r = 0; r < RUNS && i < REPEATS; r++)
            run(j, r + 1);
    }
    if (gsq_gpu_finish(gpu) != GSQ_OK) {
        fprintf(stderr, "%s\n", gsq_last_error());
        exit(EXIT_FAILURE);
    }
    float ms[REPEATS];
    for (size_t i = 0; i < REPEATS; i++)
        CUDA_CALL(cuEventElapsedTime, (float *, CUevent, CUevent), &ms[i], events[i],
                  events[i + 1]);
    qsort(ms, REPEATS, sizeof *ms, by_value);
    return 1e3 * ms[REPEATS / 2] / RUNS;
}

static double copy_time(void *to, const void *from, size_t bytes)
{
    return time_of(&(job){.to = to, .from = from, .bytes = bytes});
}

/* ---- Workloads ---- */

typedef struct {
    size_t rows, width; /* a width of 1 is a vector */
} matrix;

typedef struct {
    matrix tensors[64];
    size_t count;
} model;

static void add_layer(model *m, size_t rows, size_t width, int vectors)
{
    m->tensors[m->count++] = (matrix){rows, width};
    while (vectors--)
        m->tensors[m->count++] = (matrix){rows, 1};
}

/* He et al., 2016. */
static model resnet18(void)
{
    model m = {0};
    add_layer(&m, 64, 3 * 49, 2);
    for (size_t in = 64, out = 64; out <= 512; in = out, out *= 2) {
        for (int conv = 0; conv < 4; conv++)
            add_layer(&m, out, (conv ? out : in) * 9, 2);
        if (in != out)
            add_layer(&m, out, in, 2);
    }
    add_layer(&m, 1000, 512, 1);
    return m;
}

static bool has_rows(gsq_block_type type)
{
    return type == GSQ_BLOCK_INT8 || type == GSQ_BLOCK_INT4 || gsq_block_is_rotated(type);
}

static bool has_feedback(gsq_block_type type)
{
    return type == GSQ_BLOCK_INT4 || type == GSQ_BLOCK_ONEBIT;
}

static void add_tensor(job *j, matrix tensor, uint8_t *encodings)
{
    gsq_block_format format = {.type = j->type, .block = gsq_usual_block(j->type), .seed = 1};
    if (tensor.width > 1 && has_rows(j->type)) {
        format.row_width = tensor.width;
        format.row_slots = gsq_row_slots(format.block, tensor.width, 0);
    }
    size_t count = tensor.rows * tensor.width;
    for (size_t at = 0; at < count; at += PIECE) {
        size_t n = gsq_min(PIECE, count - at);
        format.offset = format.row_phase = at;
        gsq_gpu_task *task = &pinned_tasks[j->count++];
        *task = gsq_gpu_task_of(&format, n);
        task->terms[0] = task->encoding = encodings + j->bytes;
        task->term_counts[0] = 1;
        task->output = output + j->elements;
        if (!j->decodes)
            task->input = input + j->elements;
        if (!j->decodes && has_feedback(j->type))
            task->residual = residual + j->elements;
        j->elements += n;
        j->bytes += gsq_div_up(n, format.block) * gsq_block_size(&format, format.block);
        j->bytes = gsq_round_up(j->bytes, 8) + 8; /* a piece's padding and header */
    }
}

/* Tasks lie where the encodings do. */
static job job_of(gsq_block_type type, bool decodes, const model *m, size_t copies,
                  uint8_t *encodings)
{
    job j = {.type = type, .decodes = decodes, .copies = copies, .tasks = pinned_tasks};
    for (size_t copy = 0; copy < copies; copy++)
        for (size_t i = 0; i < m->count; i++)
            add_tensor(&j, m->tensors[i], encodings);
    if (encodings == on_device)
        cuda_copy(j.tasks = device_tasks, pinned_tasks, j.count * sizeof *j.tasks);
    j.count /= copies;
    j.elements /= copies;
    j.bytes /= copies;
    return j;
}

/* ---- Tables ---- */

static const model large = {{{ELEMENTS, 1}}, 1};

static void print_bandwidth(FILE *times)
{
    double size = sizeof(float) * (double)ELEMENTS;
    double copy = 2 * size / copy_time(output, input, (size_t)size);
    printf("\n256 MiB of F32, with the encoding on the device. A copy on the device reads and "
           "writes %.0f GB/s.\n\n"
           "| Codec | Encode, µs | Share of copy | Decode, µs | Share of copy |\n"
           "|---|--:|--:|--:|--:|\n",
           copy / 1e3);
    for (gsq_block_type type = GSQ_BLOCK_BF16; type <= GSQ_BLOCK_ROT4; type++) {
        printf("| `%s` |", names[type]);
        for (int decodes = 0; decodes < 2; decodes++) {
            job j = job_of(type, decodes, &large, 1, on_device);
            double us = time_of(&j), arrays = !decodes && has_feedback(type) ? 3 : 1;
            printf(" %.0f | %.0f%% |", us, 100 * (arrays * size + (double)j.bytes) / us / copy);
            if (times)
                fprintf(times, "%s %s %f\n", names[type], decodes ? "decode" : "encode", us);
        }
        putchar('\n');
    }
}

static void print_pcie(void)
{
    printf("\nThe same with the encoding in pinned host memory, as in a collective, against a copy "
           "of just those "
           "bytes.\n\n"
           "| Codec | Encode, µs | Copy to host, µs | Decode, µs | Copy to device, µs |\n"
           "|---|--:|--:|--:|--:|\n");
    for (gsq_block_type type = GSQ_BLOCK_BF16; type <= GSQ_BLOCK_ROT4; type++) {
        job j = job_of(type, false, &large, 1, on_host);
        printf("| `%s` | %.0f |", names[type], time_of(&j));
        printf(" %.0f |", copy_time(on_host + ELEMENTS / 2, on_device, j.bytes));
        j = job_of(type, true, &large, 1, on_host);
        printf(" %.0f |", time_of(&j));
        printf(" %.0f |\n", copy_time(on_device, on_host, j.bytes));
    }
}

static void print_model(uint8_t *encodings)
{
    model many = resnet18(), one = {{{0, 1}}, 1};
    for (size_t i = 0; i < many.count; i++)
        one.tensors[0].rows += many.tensors[i].rows * many.tensors[i].width;
    printf("\nResNet-18's %zu tensors against one of %zu elements, encoding and decoding, with the "
           "encodings %s.\n\n"
           "| Codec | %zu tensors, µs | One tensor, µs | Ratio |\n|---|--:|--:|--:|\n",
           many.count, one.tensors[0].rows,
           encodings == on_host ? "in pinned host memory" : "on the device", many.count);
    for (gsq_block_type type = GSQ_BLOCK_BF16; type <= GSQ_BLOCK_ROT4; type++) {
        double us[2] = {0, 0};
        for (int i = 0; i < 4; i++) {
            job j = job_of(type, i % 2, i / 2 ? &one : &many, MODEL_COPIES, encodings);
            us[i / 2] += time_of(&j);
        }
        printf("| `%s` | %.1f | %.1f | %.2f |\n", names[type], us[0], us[1], us[0] / us[1]);
    }
}

static void *pinned(size_t bytes)
{
    void *memory;
    CUDA_MUST(cuda->MemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
    return memory;
}

int main(int argc, char **argv)
{
    char name[100];
    size_t size = ELEMENTS * sizeof(float);
    cuda = cuda_use(0);
    gpu = cuda_open_gpu();
    CUDA_MUST(cuda->DeviceGetName(name, sizeof name, 0));
    printf("%s; medians of %d repeats.\n", name, REPEATS);

    on_host = pinned(size);
    random_fill((void *)on_host, ELEMENTS, 1);
    input = cuda_upload(on_host, size);
    residual = cuda_upload(on_host, size);
    output = cuda_alloc(size);
    on_device = cuda_alloc(size);
    pinned_tasks = pinned(MOST_TASKS * sizeof *pinned_tasks);
    device_tasks = cuda_alloc(MOST_TASKS * sizeof *device_tasks);

    FILE *times = argc > 1 ? fopen(argv[1], "w") : NULL;
    print_bandwidth(times);
    print_pcie();
    print_model(on_device);
    print_model(on_host);
    return argc > 1 && (!times || fclose(times) != 0);
}
