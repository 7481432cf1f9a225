/* A warp runs as far ahead as barriers allow, and the order of warps and of their threads keeps
 * turning round, so that a missing barrier gives a wrong result. */
#include "gpu/emulator.hpp"

#include "gpu/task.h"

#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <ucontext.h>

dim3 threadIdx, blockIdx, gridDim;

/* swapcontext makes a system call, which is a hundred times as slow. The built-ins also stay out of
 * the sanitizers' sight, which cannot follow a jump to another stack. */
#if defined(__x86_64__) || !defined(__clang__)
using place = void *[5];
#define SAVE(to) __builtin_setjmp(to)
#define RESUME(from) __builtin_longjmp(from, 1)
#else
using place = jmp_buf;
#define SAVE(to) _setjmp(to)
#define RESUME(from) _longjmp(from, 1)
#endif

namespace {

constexpr unsigned WARP = 32, WARPS = GSQ_GPU_THREADS / WARP;
enum class stop { warp_barrier, block_barrier, end };

struct thread {
    place resume;
    stop stopped_at;
    unsigned exchanges;
    alignas(64) char stack[32 << 10];
};

thread threads[GSQ_GPU_THREADS];
place scheduler;
void (*running_kernel)(void *);
void *running_argument;

__attribute__((noinline, noreturn)) void resume(place &there)
{
    RESUME(there);
}

__attribute__((noinline)) void jump(place &here, place &there)
{
    if (!SAVE(here))
        resume(there);
}

void pause(stop reason)
{
    threads[threadIdx.x].stopped_at = reason;
    jump(threads[threadIdx.x].resume, scheduler);
}

void thread_main()
{
    for (;;) {
        pause(stop::end);
        running_kernel(running_argument);
    }
}

__attribute__((noinline)) void start_thread(thread &t)
{
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {t.stack, 0, sizeof t.stack};
    makecontext(&context, thread_main, 0);
    if (!SAVE(scheduler))
        setcontext(&context);
}

/* Runs each of `count` parts, which must all stop at the same kind of place. */
template <typename Run> stop run_all(unsigned count, bool backwards, Run run)
{
    stop first = run(backwards ? count - 1 : 0);
    for (unsigned i = 1; i < count; i++) {
        if (run(backwards ? count - 1 - i : i) != first) {
            std::fputs("emulator: threads disagree about a barrier\n", stderr);
            std::abort();
        }
    }
    return first;
}

stop run_warp(unsigned warp)
{
    static unsigned turns;
    stop reason;
    do {
        reason = run_all(WARP, turns++ % 3 == 0, [warp](unsigned lane) {
            threadIdx.x = warp * WARP + lane;
            jump(scheduler, threads[threadIdx.x].resume);
            return threads[threadIdx.x].stopped_at;
        });
    } while (reason == stop::warp_barrier);
    return reason;
}

} // namespace

void __syncthreads()
{
    pause(stop::block_barrier);
}

void __syncwarp()
{
    pause(stop::warp_barrier);
}

/* Two sets of words take turns, so one barrier is enough. */
const uint64_t *emulator_exchange(uint64_t word)
{
    static uint64_t words[2][GSQ_GPU_THREADS];
    uint64_t *set = words[threads[threadIdx.x].exchanges++ % 2];
    set[threadIdx.x] = word;
    __syncwarp();
    return set + threadIdx.x / WARP * WARP;
}

void emulator_launch(void (*kernel)(void *), dim3 grid, void *argument)
{
    static unsigned turns;
    if (!running_kernel)
        for (threadIdx.x = 0; threadIdx.x < GSQ_GPU_THREADS; threadIdx.x++)
            start_thread(threads[threadIdx.x]);
    running_kernel = kernel;
    running_argument = argument;
    gridDim = grid;
    for (blockIdx.y = grid.y; blockIdx.y--;)
        for (blockIdx.x = grid.x; blockIdx.x--;)
            while (run_all(WARPS, turns++ % 3 == 0, run_warp) != stop::end)
                continue;
}
