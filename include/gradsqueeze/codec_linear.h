/* The callbacks of a linear codec. Part of gradsqueeze/codec.h. */
#include <gradsqueeze/codec.h>

#ifndef GRADSQUEEZE_CODEC_LINEAR_H
#define GRADSQUEEZE_CODEC_LINEAR_H

#endif
