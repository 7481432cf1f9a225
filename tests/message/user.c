/* A round trip through the options in argv[1], with no MPI header. Prints the codec it took. */
#include <gradsqueeze/message.h>

#include <stdio.h>

#ifdef MPI_VERSION
#error "gradsqueeze/message.h has pulled in mpi.h"
#endif

int main(int argc, char **argv)
{
    enum { COUNT = 5000 };
    static float input[COUNT], output[COUNT];
    static char message[sizeof input / 4];
    for (int i = 0; i < COUNT; i++)
        input[i] = (float)(i % 3 - 1);
    gsq_tensor tensor = {.name = "w", .data = input, .ndim = 1, .shape = {COUNT}};
    gsq_message_info info = {.size = sizeof info};
    gsq_compressor *compressor;
    size_t size;
    if (gsq_compressor_create(argv[argc - 1], &compressor) != GSQ_OK ||
        gsq_compress(compressor, &tensor, message, sizeof message, &size) != GSQ_OK ||
        gsq_message_inspect(message, size, &info) != GSQ_OK ||
        gsq_decompress(message, size, output, COUNT, GSQ_F32) != GSQ_OK) {
        fprintf(stderr, "%s\n", gsq_last_error());
        return 1;
    }
    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        wrong += output[i] != input[i];
    printf("%s: %d wrong\n", info.codec, wrong);
    return gsq_compressor_destroy(&compressor) != GSQ_OK;
}
