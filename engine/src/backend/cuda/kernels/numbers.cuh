// How kernels read and write numbers: eight at a time, which is 16 bytes of bf16, with all arithmetic in f32.
#pragma once

#include <cuda_bf16.h>

using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using bf16 = __nv_bfloat16;

#define UNROLL _Pragma("unroll")

// A matrix. Its stride is a multiple of eight, and so are its columns unless they are logits.
template <typename T> struct Rows {
    T *start;
    u32 stride;
    u32 columns;

    __device__ T *operator[](u32 row) const { return start + u64(row) * stride; }
};

struct Eight {
    float at[8];
};

// Eight numbers as they lie in memory. Holding them so lets a thread have more loads in flight.
template <typename T> struct Packed;

template <> struct Packed<f32> {
    float4 low, high;

    __device__ Eight widen() const { return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}}; }
};

template <> struct Packed<bf16> {
    uint4 pairs;

    __device__ Eight widen() const {
        const u32 words[4] = {pairs.x, pairs.y, pairs.z, pairs.w};
        Eight wide;
        UNROLL for (int i = 0; i < 4; i++) {
            wide.at[2 * i] = __uint_as_float(words[i] << 16);
            wide.at[2 * i + 1] = __uint_as_float(words[i] & 0xffff0000);
        }
        return wide;
    }
};

template <typename T> __device__ Packed<T> fetch(const T *from) { return *reinterpret_cast<const Packed<T> *>(from); }

template <typename T> __device__ Eight load(const T *from) { return fetch(from).widen(); }

__device__ inline void store(f32 *to, const Eight &x) {
    reinterpret_cast<float4 *>(to)[0] = {x.at[0], x.at[1], x.at[2], x.at[3]};
    reinterpret_cast<float4 *>(to)[1] = {x.at[4], x.at[5], x.at[6], x.at[7]};
}

__device__ inline void store(bf16 *to, const Eight &x) {
    auto pair = [&](int i) {
        const __nv_bfloat162_raw rounded = __floats2bfloat162_rn(x.at[i], x.at[i + 1]);
        return u32(rounded.x) | u32(rounded.y) << 16;
    };
    *reinterpret_cast<uint4 *>(to) = {pair(0), pair(2), pair(4), pair(6)};
}

template <typename F> __device__ Eight combine(Eight a, const Eight &b, F f) {
    UNROLL for (int i = 0; i < 8; i++) a.at[i] = f(a.at[i], b.at[i]);
    return a;
}

__device__ inline Eight splat(float x) { return {{x, x, x, x, x, x, x, x}}; }

__device__ inline Eight operator+(const Eight &a, const Eight &b) {
    return combine(a, b, [](float x, float y) { return x + y; });
}

__device__ inline Eight operator*(const Eight &a, const Eight &b) {
    return combine(a, b, [](float x, float y) { return x * y; });
}

__device__ inline Eight operator*(const Eight &a, float factor) { return a * splat(factor); }

__device__ inline float dot(const Eight &a, const Eight &b) {
    float sum = 0;
    UNROLL for (int i = 0; i < 8; i++) sum += a.at[i] * b.at[i];
    return sum;
}

__device__ inline u32 divide_up(u32 count, u32 size) { return (count + size - 1) / size; }
