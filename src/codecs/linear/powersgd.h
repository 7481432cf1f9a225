#ifndef GSQ_CODECS_LINEAR_POWERSGD_H
#define GSQ_CODECS_LINEAR_POWERSGD_H

#include <gradsqueeze/codec.h>

extern const gsq_codec gsq_codec_powersgd;

#endif
