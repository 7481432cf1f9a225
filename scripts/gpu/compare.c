/* Compares the kernels on a real GPU with the CPU's, where Check is not to be had. Arguments choose
 * cases by name. */
#include "gpu/cases.h"

#include <stdio.h>
#include <string.h>

static bool is_chosen(const kernel_case *test, int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], test->name) == 0)
            return true;
    return argc == 1;
}

int main(int argc, char **argv)
{
    int count = 0, failures = 0;
    for (const kernel_case *test = kernel_cases; test; test = test->next) {
        if (!is_chosen(test, argc, argv))
            continue;
        const char *fault = case_compare(test);
        if (fault)
            printf("%s differs from the CPU: %s\n", test->name, fault);
        count++;
        failures += fault != NULL;
    }
    printf("%d of %d cases give the CPU's bytes\n", count - failures, count);
    return failures != 0 || count == 0;
}
