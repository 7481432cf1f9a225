/* The callbacks of a sparse codec. Part of gradsqueeze/codec.h. */
#include <gradsqueeze/codec.h>

#ifndef GRADSQUEEZE_CODEC_SPARSE_H
#define GRADSQUEEZE_CODEC_SPARSE_H

#endif
