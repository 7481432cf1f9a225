#include "quant/lapack.h"

#include "base/error.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define ADVICE                                                                                     \
    "; install LAPACK (Debian and Ubuntu: libopenblas0), or set GSQ_LAPACK to the path of one"

static gsq_status find(void *library, const char *path, const char *routine, void *function)
{
    void *symbol = dlsym(library, routine);
    if (!symbol)
        return GSQ_FAIL(GSQ_ERR_IO, "%.500s has no routine %s" ADVICE, path, routine);
    memcpy(function, (void *)&symbol, sizeof symbol);
    return GSQ_OK;
}

gsq_status gsq_lapack_open(gsq_lapack *lapack)
{
    const char *path = getenv("GSQ_LAPACK");
    if (!path || !*path)
        path = "liblapack.so.3";
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        return GSQ_FAIL(GSQ_ERR_IO, "cannot load LAPACK: %.500s" ADVICE, dlerror());
    GSQ_TRY(find(library, path, "sgemm_", (void *)&lapack->sgemm));
    GSQ_TRY(find(library, path, "strmm_", (void *)&lapack->strmm));
    GSQ_TRY(find(library, path, "strsm_", (void *)&lapack->strsm));
    GSQ_TRY(find(library, path, "spotrf_", (void *)&lapack->spotrf));
    return find(library, path, "strtri_", (void *)&lapack->strtri);
}
