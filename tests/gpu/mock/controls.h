/* What a test can set and see in the mock driver, through the symbol `mock_cuda`. */
#ifndef GSQ_TESTS_GPU_MOCK_CONTROLS_H
#define GSQ_TESTS_GPU_MOCK_CONTROLS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    /* Each counts down with its calls, which fail once it is at 1. 0 is off. */
    size_t allocations_until_failure;
    size_t work_until_failure; /* launches and copies; after it every call fails */
    bool failed;
    bool skips_kernels; /* launches succeed and do nothing */

    bool initialised;
    size_t launches, copied_bytes; /* between host and device */
    size_t frees;
    size_t live_objects; /* allocations, streams, events and modules */
} mock_cuda_controls;

#endif
