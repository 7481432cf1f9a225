/* Files and folders under temporary names, which a failure or a signal that ends the program
 * removes. Each is made beside its target, so that renaming it is one step. */
#ifndef GSQ_TOOLS_QUANTIZE_DRAFT_H
#define GSQ_TOOLS_QUANTIZE_DRAFT_H

/* Both return the path, which lives until the drafts end, or NULL with errno set. */
const char *draft_file(const char *target, int *descriptor);
const char *draft_folder(const char *target);

/* The path of a file that is about to be made in a draft folder, or NULL with errno set. */
const char *draft_member(const char *folder, const char *name);

/* Removes the drafts that have not been renamed. */
void drafts_end(void);

#endif
