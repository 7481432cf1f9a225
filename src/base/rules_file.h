/* Reads a file of rules. It may be a pipe, so its size is not known beforehand. */
#ifndef GSQ_BASE_RULES_FILE_H
#define GSQ_BASE_RULES_FILE_H

#include <gradsqueeze/types.h>

/* The file is UTF-8, or UTF-16 with a byte-order mark. The caller frees the text, which is UTF-8.
 */
gsq_status gsq_rules_read_file(const char *path, char **text);

#endif
