#include "tools/run/program.h"

#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    const char *bytes;
    size_t size;
} span;

/* Empty if it does not lie within the whole, or at the alignment of the tables in it. */
static span part(span whole, size_t offset, size_t size, size_t alignment)
{
    bool fits = offset <= whole.size && size <= whole.size - offset && offset % alignment == 0;
    return fits ? (span){whole.bytes + offset, size} : (span){"", 0};
}

static const char *string_at(span strings, size_t offset)
{
    bool ends = offset < strings.size && strings.bytes[strings.size - 1] == '\0';
    return ends ? strings.bytes + offset : "";
}

#define EACH(type, item, table)                                                                    \
    for (const ElfW(type) *item = (const void *)(table).bytes,                                     \
                          *item##_end = item + (table).size / sizeof *item;                        \
         item < item##_end; item++)

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool defines_mpi(span symbols, span strings)
{
    EACH (Sym, symbol, symbols)
        if (symbol->st_shndx != SHN_UNDEF &&
            strcmp(string_at(strings, symbol->st_name), "PMPI_Comm_rank") == 0)
            return true;
    return false;
}

static bool needs(span dynamic, span strings, const char *library)
{
    EACH (Dyn, entry, dynamic)
        if (entry->d_tag == DT_NEEDED &&
            starts_with(string_at(strings, entry->d_un.d_val), library))
            return true;
    return false;
}

/* The loader lists "\tNAME => PATH (ADDRESS)" and runs nothing of the program. */
static void ask_loader(const char *loader, const char *program, char found[PATH_MAX])
{
    int ends[2];
    pid_t child;
    posix_spawn_file_actions_t actions;
    char *arguments[] = {(char *)loader, (char *)"--list", (char *)program, NULL};
    if (pipe2(ends, O_CLOEXEC) != 0)
        return;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    bool started = posix_spawn(&child, loader, &actions, NULL, arguments, environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    FILE *list = fdopen(ends[0], "r");
    for (char line[PATH_MAX]; list && fgets(line, sizeof line, list);) {
        const char *path = strstr(line, " => /"), *end = strrchr(line, '(');
        if (starts_with(line, "\tlibmpi.so") && path && end > path + 5)
            snprintf(found, PATH_MAX, "%.*s", (int)(end - path - 5), path + 4);
    }
    if (list)
        fclose(list);
    else
        close(ends[0]);
    if (started)
        waitpid(child, NULL, 0);
}

static void inspect_elf(span file, const char *path, program_facts *facts)
{
    const ElfW(Ehdr) *header = (const void *)file.bytes;
    const size_t word = sizeof(ElfW(Addr));
    if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_ehsize != sizeof *header)
        return;
    span segments = part(file, header->e_phoff, header->e_phnum * sizeof(ElfW(Phdr)), word);
    span sections = part(file, header->e_shoff, header->e_shnum * sizeof(ElfW(Shdr)), word);
    const char *loader = "";
    EACH (Phdr, segment, segments)
        if (segment->p_type == PT_INTERP)
            loader = string_at(part(file, segment->p_offset, segment->p_filesz, 1), 0);
    facts->is_static = segments.size && !*loader;

    EACH (Shdr, section, sections) {
        if (section->sh_link >= sections.size / sizeof *section)
            continue;
        const ElfW(Shdr) *link =
            (const ElfW(Shdr) *)(const void *)sections.bytes + section->sh_link;
        span table = part(file, section->sh_offset, section->sh_size, word);
        span strings = part(file, link->sh_offset, link->sh_size, 1);
        if (section->sh_type == SHT_SYMTAB || section->sh_type == SHT_DYNSYM)
            facts->holds_mpi |= defines_mpi(table, strings);
        if (section->sh_type == SHT_DYNAMIC && *loader && !needs(table, strings, "libmpi.so") &&
            (needs(table, strings, "libmpi_mpifh") || needs(table, strings, "libmpi_usempi")))
            ask_loader(loader, path, facts->indirect_mpi);
    }
}

static bool is_program(const char *candidate, char path[PATH_MAX])
{
    struct stat status;
    return realpath(candidate, path) && stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           access(path, X_OK) == 0;
}

static bool find_program(const char *name, char path[PATH_MAX])
{
    if (strchr(name, '/'))
        return is_program(name, path);
    for (const char *folder = getenv("PATH"); folder;) {
        int length = (int)strcspn(folder, ":");
        char candidate[PATH_MAX];
        snprintf(candidate, sizeof candidate, "%.*s%s%s", length, folder, length ? "/" : "", name);
        if (is_program(candidate, path))
            return true;
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return false;
}

void program_inspect(const char *name, program_facts *facts)
{
    char path[PATH_MAX];
    struct stat status;
    *facts = (program_facts){0};
    int file = find_program(name, path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return;
    size_t size = fstat(file, &status) == 0 ? (size_t)status.st_size : 0;
    void *bytes =
        size >= sizeof(ElfW(Ehdr)) ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
    close(file);
    if (bytes == MAP_FAILED)
        return;
    inspect_elf((span){bytes, size}, path, facts);
    munmap(bytes, size);
}
