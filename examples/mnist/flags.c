#include "flags.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const flag *find(const flag *const *tables, const char *name, size_t length)
{
    for (; *tables; tables++)
        for (const flag *f = *tables; f->name; f++)
            if (strlen(f->name) == length && strncmp(f->name, name, length) == 0)
                return f;
    return NULL;
}

static bool set_value(const flag *f, const char *value, problem *p)
{
    if (f->text) {
        *f->text = value;
        return true;
    }
    char *end;
    double number = strtod(value, &end);
    bool in_range = number >= f->least && number <= f->most;
    if (end == value || *end || !in_range || (f->whole && number != floor(number)))
        return complain(p, "%s takes a %snumber from %.10g to %.10g, not '%s'", f->name,
                        f->whole ? "whole " : "", f->least, f->most, value);
    if (f->whole)
        *f->whole = (long)number;
    else
        *f->real = number;
    return true;
}

bool flags_parse(const flag *const *tables, int argc, char **argv, problem *p)
{
    for (int i = 1; i < argc; i++) {
        size_t length = strcspn(argv[i], "=");
        const char *attached = argv[i][length] ? argv[i] + length + 1 : NULL;
        const flag *f = find(tables, argv[i], length);
        if (!f)
            return complain(p, "unknown flag '%s'; try --help", argv[i]);
        if (f->on && attached)
            return complain(p, "%s takes no value", f->name);
        if (f->on)
            *f->on = true;
        else if (!attached && i + 1 == argc)
            return complain(p, "%s needs a value", f->name);
        else if (!set_value(f, attached ? attached : argv[++i], p))
            return false;
    }
    return true;
}

void flags_print_help(const flag *const *tables)
{
    for (; *tables; tables++)
        for (const flag *f = *tables; f->name; f++)
            printf("  %-18s %s\n", f->name, f->help);
}
