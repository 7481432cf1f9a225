#include "codecs/registry.h"

#include "base/error.h"
#include "codecs/descriptor.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MAX_REGISTERED = 256 };

/* Entries are only added, and count once they are complete, so readers need no lock. */
static const gsq_codec *registered[MAX_REGISTERED];
static atomic_size_t registered_count;
static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;

const gsq_codec *gsq_codec_at(size_t index)
{
    if (index < gsq_built_in_count())
        return gsq_built_in_at(index);
    index -= gsq_built_in_count();
    return index < atomic_load(&registered_count) ? registered[index] : NULL;
}

/* Among the built-in codecs whose names are reserved, and the first `count` registered ones. */
static const gsq_codec *find_holder(const char *name, size_t count)
{
    const gsq_codec *built_in = gsq_codec_find_built_in(name);
    if (gsq_codec_has_trait(built_in, GSQ_NAME_IS_RESERVED))
        return built_in;
    for (size_t i = 0; i < count; i++)
        if (gsq_names_equal(registered[i]->name, name))
            return registered[i];
    return NULL;
}

const gsq_codec *gsq_codec_find(const char *name)
{
    const gsq_codec *holder = find_holder(name, atomic_load(&registered_count));
    return holder ? holder : gsq_codec_find_built_in(name);
}

bool gsq_codec_is_hidden(const gsq_codec *codec)
{
    return gsq_codec_is_built_in(codec) && gsq_codec_find(codec->name) != codec;
}

/* Puts a codec after the first *count entries, unless it is there already. */
static gsq_status append(const gsq_codec *codec, size_t *count)
{
    GSQ_TRY(gsq_codec_check(codec));
    const char *name = codec->name;
    if (gsq_names_equal(name, "adaptive") || gsq_names_equal(name, "auto"))
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "codec '%s' is refused: the name is reserved", name);
    const gsq_codec *holder = find_holder(name, *count);
    if (holder == codec)
        return GSQ_OK;
    if (holder)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "codec '%s' is refused: the name is taken by '%s'", name,
                        holder->name);
    if (*count == MAX_REGISTERED)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "codec '%s' is refused: at most %d can be registered",
                        name, MAX_REGISTERED);
    registered[(*count)++] = codec;
    return GSQ_OK;
}

/* Adds all of them or none. */
static gsq_status register_codecs(const gsq_codec *const *codecs, size_t n)
{
    gsq_status status = GSQ_OK;
    pthread_mutex_lock(&writing);
    size_t count = atomic_load(&registered_count);
    for (size_t i = 0; status == GSQ_OK && i < n; i++)
        status = append(codecs[i], &count);
    if (status == GSQ_OK)
        atomic_store(&registered_count, count);
    pthread_mutex_unlock(&writing);
    return status;
}

gsq_status gsq_register_codec(const gsq_codec *codec)
{
    return register_codecs(&codec, 1);
}

static gsq_status register_plugin(void *library)
{
    const gsq_codec *(*codec_at)(size_t);
    void *symbol = dlsym(library, "gsq_plugin_codec");
    if (!symbol)
        return GSQ_FAIL(GSQ_ERR_OPTION, "it does not export gsq_plugin_codec");
    memcpy((void *)&codec_at, (void *)&symbol, sizeof codec_at);
    const gsq_codec *codecs[MAX_REGISTERED];
    size_t n = 0;
    while (n < MAX_REGISTERED && (codecs[n] = codec_at(n)))
        n++;
    if (n == 0)
        return GSQ_FAIL(GSQ_ERR_OPTION, "it has no codecs");
    if (n == MAX_REGISTERED)
        return GSQ_FAIL(GSQ_ERR_OPTION, "gsq_plugin_codec does not end its list with NULL");
    return register_codecs(codecs, n);
}

gsq_status gsq_plugin_load(const char *path)
{
    /* dlopen looks for a bare file name on the library path only. */
    char here[NAME_MAX + sizeof "./"];
    bool is_here = !strchr(path, '/') && access(path, F_OK) == 0;
    snprintf(here, sizeof here, "./%s", path);
    /* Never unloaded, since its descriptors must stay valid. */
    void *library = dlopen(is_here ? here : path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return GSQ_FAIL(GSQ_ERR_IO, "cannot load the plug-in '%s': %s", path, dlerror());
    gsq_status status = register_plugin(library);
    dlclose(library);
    if (status == GSQ_OK || status == GSQ_ERR_MEMORY)
        return status;
    return GSQ_FAIL(GSQ_ERR_OPTION, "cannot use the plug-in '%s': %s", path, gsq_last_error());
}
