// Runs a grid in an order that is as unkind as CUDA allows, so that a missing barrier gives a wrong result every time.
//
// A warp runs as far as it can before the next one starts. Blocks, warps and lanes go up in one launch and down in the
// next. A barrier or a shuffle that only some threads reach ends the process.

#include "threads.h"

#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <ucontext.h>

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr unsigned WARP = 32, THREADS_MAX = 1024;
constexpr size_t STACK_BYTES = 32 << 10;

enum class Stop { Shuffle, Barrier, End };

struct Fiber {
    std::jmp_buf place;
    bool exists;
    Stop stop;
    // A lane may reach its next shuffle before another has read the last, so they take turns between two.
    uint64_t offered[2];
    unsigned shuffles;
};

Fiber fibers[THREADS_MAX];
std::jmp_buf scheduler;
const std::function<void()> *current_kernel;
bool descending;

// Unlike `swapcontext`, this makes no system call.
[[gnu::noinline]] void yield(Stop stop) {
    fibers[threadIdx.x].stop = stop;
    if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

void live() {
    for (;;) {
        fibers[threadIdx.x].shuffles = 0;
        (*current_kernel)();
        yield(Stop::End);
    }
}

[[gnu::noinline]] Stop resume(unsigned thread) {
    threadIdx = {thread, 0, 0};
    if (_setjmp(scheduler)) return fibers[threadIdx.x].stop;
    if (std::exchange(fibers[threadIdx.x].exists, true)) _longjmp(fibers[threadIdx.x].place, 1);
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {.ss_sp = std::malloc(STACK_BYTES), .ss_flags = 0, .ss_size = STACK_BYTES};
    makecontext(&start, live, 0);
    setcontext(&start);
    std::abort();
}

unsigned in_order(unsigned index, unsigned count) { return descending ? count - 1 - index : index; }

// Runs each of `count` things until it stops, which must be for the same reason.
Stop run_each(unsigned count, auto run) {
    const Stop stop = run(in_order(0, count));
    for (unsigned index = 1; index < count; index++) {
        if (run(in_order(index, count)) == stop) continue;
        std::fprintf(stderr, "emulator: only some threads of block %u reached a barrier or a shuffle\n", blockIdx.x);
        std::abort();
    }
    return stop;
}

Stop run_warp(unsigned warp) {
    const unsigned lanes = std::min(WARP, blockDim.x - warp * WARP);
    for (;;) {
        const Stop stop = run_each(lanes, [&](unsigned lane) { return resume(warp * WARP + lane); });
        if (stop != Stop::Shuffle) return stop;
    }
}

} // namespace

void __syncthreads() { yield(Stop::Barrier); }

uint64_t exchange_in_warp(uint64_t bits, unsigned source) {
    const unsigned turn = fibers[threadIdx.x].shuffles++ % 2;
    fibers[threadIdx.x].offered[turn] = bits;
    yield(Stop::Shuffle);
    return fibers[threadIdx.x / WARP * WARP + source].offered[turn];
}

void run_grid(uint3 blocks, unsigned threads, const std::function<void()> &kernel) {
    gridDim = blocks;
    blockDim = {threads, 1, 1};
    current_kernel = &kernel;
    descending = !descending;
    const unsigned count = blocks.x * blocks.y * blocks.z;
    for (unsigned index = 0; index < count; index++) {
        const unsigned block = in_order(index, count);
        blockIdx = {block % blocks.x, block / blocks.x % blocks.y, block / blocks.x / blocks.y};
        while (run_each((threads + WARP - 1) / WARP, run_warp) != Stop::End) {}
    }
}
