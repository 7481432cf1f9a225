#include "dataset.h"

#include "idx.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Takes train-images-idx3-ubyte, train-images.idx3-ubyte.gz, emnist-digits-test-images-..., etc. */
static bool is_spelling(const char *name, dataset_part part, const char *content)
{
    static const char *const words[][2] = {{"train", "training"}, {"t10k", "test"}};
    for (int i = 0; i < 4; i++) {
        char pattern[64];
        snprintf(pattern, sizeof pattern, "*%s[-_.]%s[-_.]idx[13][-_.]ubyte%s", words[part][i / 2],
                 content, i % 2 ? ".gz" : "");
        if (fnmatch(pattern, name, FNM_CASEFOLD | FNM_PERIOD) == 0)
            return true;
    }
    return false;
}

/* The first match in alphabetical order, so that all ranks take the same. */
static bool find_file(char path[PATH_MAX], const char *folder, dataset_part part,
                      const char *content, const char *usual_ending, problem *p)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        return complain(p, "cannot open the data folder %s: %s (see --data)", folder,
                        strerror(errno));
    bool found = false;
    for (int i = 0; i < count; i++) {
        struct stat status;
        if (!found && is_spelling(entries[i]->d_name, part, content)) {
            snprintf(path, PATH_MAX, "%s/%s", folder, entries[i]->d_name);
            found = stat(path, &status) != 0 || !S_ISDIR(status.st_mode);
        }
        free(entries[i]);
    }
    free((void *)entries);
    return found || complain(p, "%s has no file like %s-%s-%s, gzipped or not", folder,
                             part == PART_TRAIN ? "train" : "t10k", content, usual_ending);
}

static bool check(const idx_array *images, const char *images_path, const idx_array *labels,
                  const char *labels_path, problem *p)
{
    if (images->shape[1] != IMAGE_SIDE || images->shape[2] != IMAGE_SIDE)
        return complain(p, "%s has images of %zu x %zu pixels, not %d x %d", images_path,
                        images->shape[1], images->shape[2], IMAGE_SIDE, IMAGE_SIDE);
    if (images->shape[0] != labels->shape[0])
        return complain(p, "%s has %zu images, but %s has %zu labels", images_path,
                        images->shape[0], labels_path, labels->shape[0]);
    for (size_t i = 0; i < labels->shape[0]; i++)
        if (labels->values[i] >= CLASSES)
            return complain(p, "%s gives image %zu the label %d; labels run from 0 to %d",
                            labels_path, i, labels->values[i], CLASSES - 1);
    return true;
}

static void measure_pixels(dataset *set)
{
    size_t n = set->count * PIXELS;
    uint64_t sum = 0;
    uint64_t squares = 0;
    for (size_t i = 0; i < n; i++) {
        sum += set->pixels[i];
        squares += (uint64_t)set->pixels[i] * set->pixels[i];
    }
    double mean = (double)sum / (double)n;
    set->mean = (float)mean;
    set->deviation = (float)sqrt(fmax(1, (double)squares / (double)n - mean * mean));
}

bool dataset_load(dataset *set, const char *folder, dataset_part part, problem *p)
{
    char images_path[PATH_MAX];
    char labels_path[PATH_MAX];
    idx_array images = {0};
    idx_array labels = {0};
    bool ok = find_file(images_path, folder, part, "images", "idx3-ubyte", p) &&
              find_file(labels_path, folder, part, "labels", "idx1-ubyte", p) &&
              idx_read(images_path, IDX_IMAGES, &images, p) &&
              idx_read(labels_path, IDX_LABELS, &labels, p) &&
              check(&images, images_path, &labels, labels_path, p);
    *set = (dataset){.count = labels.shape[0], .pixels = images.values, .labels = labels.values};
    if (ok)
        measure_pixels(set);
    else
        dataset_free(set);
    return ok;
}

void dataset_free(dataset *set)
{
    free(set->pixels);
    free(set->labels);
    *set = (dataset){0};
}

void dataset_image(const dataset *set, size_t index, float *restrict to)
{
    const uint8_t *pixels = set->pixels + index * PIXELS;
    float gain = 1 / set->deviation;
    for (size_t i = 0; i < PIXELS; i++)
        to[i] = ((float)pixels[i] - set->mean) * gain;
}
