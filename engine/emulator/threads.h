// What CUDA gives a kernel, on the CPU. Each thread is a fiber, which yields at a barrier or a shuffle.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

// For the vector types and bf16, which have host versions.
#include <cuda_bf16.h>

#undef __device__
#undef __shared__
#undef __align__
#define __device__
// One block runs at a time.
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

extern uint3 threadIdx, blockIdx, blockDim, gridDim;

// Runs every thread of every block. Only one grid may run at a time.
void run_grid(uint3 blocks, unsigned threads, const std::function<void()> &kernel);

void __syncthreads();

// Gives what the lane `source` of this warp passed to its own call.
uint64_t exchange_in_warp(uint64_t bits, unsigned source);

template <typename T> T shuffle(T value, unsigned source) {
    uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof(T));
    bits = exchange_in_warp(bits, source);
    std::memcpy(&value, &bits, sizeof(T));
    return value;
}

template <typename T> T __shfl_xor_sync(unsigned, T value, unsigned mask) {
    return shuffle(value, threadIdx.x % 32 ^ mask);
}

template <typename T> T __shfl_up_sync(unsigned, T value, unsigned gap) {
    const unsigned lane = threadIdx.x % 32;
    return shuffle(value, lane >= gap ? lane - gap : lane);
}

template <typename T> T atomicAdd(T *place, T amount) { return std::exchange(*place, *place + amount); }
inline unsigned atomicInc(unsigned *place, unsigned last) {
    return std::exchange(*place, *place >= last ? 0 : *place + 1);
}
inline void __syncwarp() { exchange_in_warp(0, 0); }
inline void __threadfence() {}
template <typename T> T __ldcg(const T *place) { return *place; }

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return static_cast<unsigned __int128>(a) * b >> 64; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
using std::isinf, std::isnan, std::max, std::min;
