// What the threads of a warp or a block work out together. Every thread of it must take part, and gets the result.
#pragma once

#include "numbers.cuh"

constexpr u32 WARP = 32;
constexpr u32 EVERY_LANE = 0xffffffff;

struct Sum {
    template <typename T> __device__ T operator()(T a, T b) const { return a + b; }
};

struct Max {
    template <typename T> __device__ T operator()(T a, T b) const { return a > b ? a : b; }
};

struct Min {
    template <typename T> __device__ T operator()(T a, T b) const { return a < b ? a : b; }
};

// Reduces each run of LANES lanes on its own.
template <u32 LANES, typename T, typename Operation> __device__ T reduce_lanes(T value, Operation operation) {
    UNROLL for (u32 gap = LANES / 2; gap > 0; gap /= 2) {
        value = operation(value, __shfl_xor_sync(EVERY_LANE, value, gap));
    }
    return value;
}

template <typename T, typename Operation> __device__ T reduce_block(T value, Operation operation) {
    __shared__ T of_warp[WARP];
    value = reduce_lanes<WARP>(value, operation);
    // The last call's results may still be being read.
    __syncthreads();
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (u32 warp = 1; warp < blockDim.x / WARP; warp++) value = operation(value, of_warp[warp]);
    return value;
}

// Where a thread's amount lies when all the block's are laid end to end.
struct Stretch {
    u64 start, end, total;
};

__device__ inline Stretch lay_end_to_end(u64 amount) {
    __shared__ u64 of_warp[WARP];
    const u32 lane = threadIdx.x % WARP, own_warp = threadIdx.x / WARP;
    u64 end = amount;
    UNROLL for (u32 gap = 1; gap < WARP; gap *= 2) {
        const u64 earlier = __shfl_up_sync(EVERY_LANE, end, gap);
        if (lane >= gap) end += earlier;
    }
    __syncthreads();
    if (lane == WARP - 1) of_warp[own_warp] = end;
    __syncthreads();
    u64 total = 0;
    for (u32 warp = 0; warp < blockDim.x / WARP; warp++) {
        if (warp == own_warp) end += total;
        total += of_warp[warp];
    }
    return {end - amount, end, total};
}
