#include "gpu/kernel_list.h"

#include <stddef.h>

#ifdef GSQ_GPU_FATBIN
__asm__(".pushsection .rodata\n"
        ".balign 16\n"
        "gsq_gpu_fatbin: .incbin \"" GSQ_GPU_FATBIN "\"\n"
        ".popsection");
extern const char gsq_gpu_fatbin[] __attribute__((visibility("hidden")));
#define IMAGE gsq_gpu_fatbin
#else
#define IMAGE NULL
#endif

const void *gsq_gpu_image(void)
{
    return IMAGE;
}
