/* ResNets for 1000 classes (He et al., 2016) and GPT-2 small (Radford et al., 2019), with the
 * parameter names of torchvision and Hugging Face, so that the same globs select them. */
#include "models.h"

#include <stdbool.h>
#include <stdio.h>

enum { PATH_BYTES = 64 };

static void add_layer(workload *w, const char *path, const char *name, const size_t *weight,
                      size_t bias)
{
    workload_add(w, weight, "%s%s.weight", path, name);
    if (bias)
        workload_add(w, (size_t[]){bias, 0}, "%s%s.bias", path, name);
}

static void add_norm(workload *w, const char *path, const char *name, size_t width)
{
    add_layer(w, path, name, (size_t[]){width, 0}, width);
}

static void add_convolution(workload *w, const char *path, const char *name, const char *norm,
                            size_t in, size_t out, size_t side)
{
    add_layer(w, path, name, (size_t[]){out, in, side, side, 0}, 0);
    add_norm(w, path, norm, out);
}

/* Returns the block's output channels. */
static size_t add_residual_block(workload *w, const char *path, size_t in, size_t width,
                                 bool bottleneck)
{
    size_t out = bottleneck ? 4 * width : width;
    add_convolution(w, path, "conv1", "bn1", in, width, bottleneck ? 1 : 3);
    add_convolution(w, path, "conv2", "bn2", width, width, 3);
    if (bottleneck)
        add_convolution(w, path, "conv3", "bn3", width, out, 1);
    if (in != out)
        add_convolution(w, path, "downsample.0", "downsample.1", in, out, 1);
    return out;
}

static void add_resnet(workload *w, const char *root, const int blocks[4], bool bottleneck)
{
    size_t channels = 64;
    add_convolution(w, root, "conv1", "bn1", 3, channels, 7);
    for (int stage = 0; stage < 4; stage++) {
        for (int block = 0; block < blocks[stage]; block++) {
            char path[PATH_BYTES];
            snprintf(path, sizeof path, "%slayer%d.%d.", root, stage + 1, block);
            channels = add_residual_block(w, path, channels, (size_t)64 << stage, bottleneck);
        }
    }
    add_layer(w, root, "fc", (size_t[]){1000, channels, 0}, 1000);
}

static void add_resnet18(workload *w, const char *root)
{
    add_resnet(w, root, (int[]){2, 2, 2, 2}, false);
}

static void add_resnet50(workload *w, const char *root)
{
    add_resnet(w, root, (int[]){3, 4, 6, 3}, true);
}

static void add_gpt2(workload *w, const char *root)
{
    const size_t width = 768;
    add_layer(w, root, "wte", (size_t[]){50257, width, 0}, 0);
    add_layer(w, root, "wpe", (size_t[]){1024, width, 0}, 0);
    for (int layer = 0; layer < 12; layer++) {
        char path[PATH_BYTES];
        snprintf(path, sizeof path, "%sh.%d.", root, layer);
        add_norm(w, path, "ln_1", width);
        add_layer(w, path, "attn.c_attn", (size_t[]){width, 3 * width, 0}, 3 * width);
        add_layer(w, path, "attn.c_proj", (size_t[]){width, width, 0}, width);
        add_norm(w, path, "ln_2", width);
        add_layer(w, path, "mlp.c_fc", (size_t[]){width, 4 * width, 0}, 4 * width);
        add_layer(w, path, "mlp.c_proj", (size_t[]){4 * width, width, 0}, width);
    }
    add_norm(w, root, "ln_f", width);
}

const network networks[] = {
    {"resnet18", add_resnet18}, {"resnet50", add_resnet50}, {"gpt2", add_gpt2}, {0}};
