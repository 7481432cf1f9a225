/* The file holds a header, each parameter's values and velocity, a CRC-32 of all that, and then
 * what gsq_save_to writes. Numbers are in the machine's byte order. */
#include "checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#define SIGNATURE "mnist-train v1\n"

typedef struct {
    char signature[sizeof SIGNATURE];
    int64_t ranks, batch, steps, seed; /* these decide which images a step sees */
    int64_t step;
    double seconds;
} header;

static int write_bytes(void *file, const void *data, size_t size)
{
    return fwrite(data, 1, size, file) != size;
}

static int read_bytes(void *file, void *data, size_t size)
{
    return fread(data, 1, size, file) != size;
}

enum { ARRAYS = 2 * PARAMETERS };

static float *array_of(const training *t, int index, size_t *bytes)
{
    const parameter *p = &t->net.parameters[index / 2];
    *bytes = p->count * sizeof *p->values;
    return index % 2 ? p->velocity : p->values;
}

static uint32_t checksum(const header *h, const training *t)
{
    unsigned long sum = crc32_z(0, (const Bytef *)h, sizeof *h);
    for (int i = 0; i < ARRAYS; i++) {
        size_t bytes;
        const float *array = array_of(t, i, &bytes);
        sum = crc32_z(sum, (const Bytef *)array, bytes);
    }
    return (uint32_t)sum;
}

static bool write_own_part(FILE *file, const training *t)
{
    header h = {SIGNATURE,      t->ranks, t->recipe.batch, t->steps,
                t->recipe.seed, t->step,  t->seconds};
    uint32_t sum = checksum(&h, t);
    write_bytes(file, &h, sizeof h);
    for (int i = 0; i < ARRAYS; i++) {
        size_t bytes;
        const float *array = array_of(t, i, &bytes);
        write_bytes(file, array, bytes);
    }
    write_bytes(file, &sum, sizeof sum);
    return !ferror(file);
}

static bool read_own_part(FILE *file, training *t, const char *path, problem *p)
{
    header h;
    if (read_bytes(file, &h, sizeof h) || memcmp(h.signature, SIGNATURE, sizeof SIGNATURE) != 0)
        return complain(p, "%s is not a checkpoint of this trainer", path);
    for (int i = 0; i < ARRAYS; i++) {
        size_t bytes;
        float *array = array_of(t, i, &bytes);
        read_bytes(file, array, bytes);
    }
    uint32_t sum;
    if (read_bytes(file, &sum, sizeof sum))
        return complain(p, "%s is cut off", path);
    if (sum != checksum(&h, t))
        return complain(p, "%s is damaged: its checksum is wrong", path);
    if (h.ranks != t->ranks || h.batch != t->recipe.batch || h.steps != t->steps ||
        h.seed != t->recipe.seed)
        return complain(p,
                        "%s belongs to another run: %ld steps on %ld ranks, --batch %ld, "
                        "--seed %ld",
                        path, (long)h.steps, (long)h.ranks, (long)h.batch, (long)h.seed);
    t->step = h.step;
    t->seconds = h.seconds;
    return true;
}

/* Until its folder is on disk, a power cut can undo a rename. */
static bool replace_durably(const char *draft, const char *path)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    int folder = open(dirname(copy), O_RDONLY);
    bool done = folder >= 0 && rename(draft, path) == 0 && fsync(folder) == 0;
    if (folder >= 0)
        close(folder);
    return done;
}

void checkpoint_save(training *t, gsq_context *context, const char *path)
{
    problem p = {0};
    FILE *file = NULL;
    char draft[PATH_MAX + sizeof ".new"];
    snprintf(draft, sizeof draft, "%s.new", path);
    if (t->rank == 0 && !(file = fopen(draft, "wb")))
        complain(&p, "cannot write %s: %s", draft, strerror(errno));
    training_stop_on(t, &p);

    if (file && !write_own_part(file, t))
        complain(&p, "cannot write %s: %s", draft, strerror(errno));
    if (gsq_save_to(context, write_bytes, file) != GSQ_OK)
        complain(&p, "cannot write %s: %s", draft, gsq_last_error());
    if (file) {
        bool stored = fflush(file) == 0 && fsync(fileno(file)) == 0;
        if (fclose(file) != 0 || !stored || p.text[0] || !replace_durably(draft, path)) {
            complain(&p, "cannot write %s: %s", path, strerror(errno));
            remove(draft);
        }
    }
    training_stop_on(t, &p);
}

static void share_own_part(training *t)
{
    MPI_Bcast(&t->seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    for (int i = 0; i < ARRAYS; i++) {
        size_t bytes;
        float *array = array_of(t, i, &bytes);
        MPI_Bcast(array, (int)bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
    }
}

void checkpoint_resume(training *t, gsq_context *context, const char *path)
{
    problem p = {0};
    FILE *file = t->rank == 0 ? fopen(path, "rb") : NULL;
    if (file)
        read_own_part(file, t, path, &p);
    else if (t->rank == 0 && errno != ENOENT)
        complain(&p, "cannot read %s: %s", path, strerror(errno));
    training_stop_on(t, &p);

    MPI_Bcast(&t->step, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    if (t->step > 0) {
        share_own_part(t);
        if (gsq_load_from(context, read_bytes, file) != GSQ_OK)
            complain(&p, "%s: %s", path, gsq_last_error());
        training_stop_on(t, &p);
    }
    if (file) {
        fclose(file);
        fprintf(stderr, "Resuming %s at step %ld.\n", path, t->step);
    }
}
