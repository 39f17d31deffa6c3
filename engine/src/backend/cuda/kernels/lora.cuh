// Adds each row's own adapter to the output of a linear layer. A block takes a row.
//
// The adapter is found through a list in memory, so a recorded graph serves any adapters of any rank.
#pragma once

#include "together.cuh"

constexpr u32 LORA_THREADS = 256;
// As in `adapter/mod.rs` and `lora.rs`.
constexpr u32 RANK_MAX = 256, PARTS_MAX = 3;

// The matrices for one part of a joined layer. Both have a row for each rank, and a rank of 0 ends the layer's parts.
template <typename T> struct Part {
    const T *a, *b;
    u32 rank, first_output, outputs, padding;
};

template <typename T>
__device__ void add_lora(Rows<T> input, Rows<T> output, const Part<T> *const *adapters, u32 site) {
    __shared__ float shrunk[RANK_MAX];
    const u32 row = blockIdx.x, lane = threadIdx.x % WARP;
    if (!adapters[row]) return;
    for (u32 index = 0; index < PARTS_MAX; index++) {
        const Part<T> part = adapters[row][site * PARTS_MAX + index];
        if (part.rank == 0) return;
        // The last part's may still be being read.
        __syncthreads();
        for (u32 rank = threadIdx.x / WARP; rank < part.rank; rank += LORA_THREADS / WARP) {
            const T *a = part.a + u64(rank) * input.columns;
            float sum = 0;
            for (u32 column = lane * 8; column < input.columns; column += WARP * 8) {
                sum += dot(load(input[row] + column), load(a + column));
            }
            sum = reduce_lanes<WARP>(sum, Sum());
            if (lane == 0) shrunk[rank] = sum;
        }
        __syncthreads();
        for (u32 column = threadIdx.x * 8; column < part.outputs; column += LORA_THREADS * 8) {
            T *place = output[row] + part.first_output + column;
            Eight sum = load(place);
            for (u32 rank = 0; rank < part.rank; rank++) {
                sum = sum + load(part.b + u64(rank) * part.outputs + column) * shrunk[rank];
            }
            store(place, sum);
        }
    }
}
