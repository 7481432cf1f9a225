/* The accounts of CPU time. A measuring run divides each one's real time by its units to find its
 * price, and a timing run multiplies the units by that price. Both count units in the same code. */
#include "sim.h"

#include "base/clock.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

sim_state sim;

#define NAME_OF(name) #name,
static const char *const names[] = {SIM_ACCOUNTS(NAME_OF)};

static struct {
    double seconds, units;
} measured[SIM_ACCOUNT_COUNT];

static struct {
    double nanoseconds;
    bool known;
} prices[SIM_ACCOUNT_COUNT];

static sim_account current = SIM_idle;
static double since, clock_seconds, owed_nanoseconds;

void sim_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("simulation: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _Exit(EXIT_FAILURE);
}

void sim_set_price(const char *assignment)
{
    for (int i = 0; i < SIM_ACCOUNT_COUNT; i++) {
        size_t length = strlen(names[i]);
        if (strncmp(assignment, names[i], length) != 0 || assignment[length] != '=')
            continue;
        char *end;
        prices[i].nanoseconds = strtod(assignment + length + 1, &end);
        prices[i].known = true;
        if (!*end && prices[i].nanoseconds >= 0)
            return;
    }
    sim_fail("'%s' is not ACCOUNT=NANOSECONDS", assignment);
}

static void book(sim_account account, size_t units)
{
    if (sim.measuring)
        measured[account].units += (double)units;
    else if (prices[account].known)
        owed_nanoseconds += (double)units * prices[account].nanoseconds;
    else if (units)
        sim_fail("no price was given for '%s'", names[account]);
}

sim_account sim_switch(sim_account account, size_t units)
{
    sim_account last = current;
    book(account, units);
    if (sim.measuring) {
        double now = gsq_now();
        measured[last].seconds += now - since - clock_seconds;
        since = now;
    }
    current = account;
    return last;
}

sim_account sim_enter_kernel(sim_account account, size_t units)
{
    book(SIM_other, 1);
    return sim_switch(account, units);
}

/* A host has one rank, so sleeping is as good as computing, and simulates faster. */
void sim_settle(void)
{
    double seconds = 1e-9 * owed_nanoseconds;
    owed_nanoseconds = 0;
    sim_switch(SIM_idle, 0);
    if (seconds > 0)
        sg_actor_sleep_for(seconds);
}

void sim_reset_measurements(void)
{
    enum { READINGS = 1000 };
    double start = gsq_now();
    for (int i = 1; i < READINGS; i++)
        gsq_now();
    clock_seconds = (gsq_now() - start) / READINGS;
    memset(measured, 0, sizeof measured);
}

void sim_print_prices(void)
{
    const char *separator = "";
    putchar('{');
    for (int i = 0; i <= SIM_other; i++) {
        if (measured[i].units == 0)
            continue;
        printf("%s\"%s\": %.4g", separator, names[i],
               1e9 * measured[i].seconds / measured[i].units);
        separator = ", ";
    }
    puts("}");
}
