// The paged KV cache, and the kernels that rotate queries and keys and fill it.
#pragma once

#include "together.cuh"

constexpr u32 PAGE_TOKENS = 16;
// The slot of a row that only pads a batch.
constexpr u32 NO_SLOT = ~0u;

struct Heads {
    u32 query, key_value;
};

// Some consecutive queries of one sequence, and the keys that they see. One that only pads a batch has neither.
struct Work {
    u32 row;
    u32 queries;
    // How many the last query sees.
    u32 keys;
    // Where the sequence starts: in the batch's list of pages, or for an encoder in the rows of keys.
    u32 source;
};

// One layer, in the order [page][head][keys, values][token][SIZE]. So a head's part of a page is read in one run.
template <typename T, u32 SIZE> struct Cache {
    // From a key to its value.
    static constexpr u32 TO_VALUE = PAGE_TOKENS * SIZE;

    T *start;
    u32 heads;

    __device__ T *key(u32 page, u32 head, u32 token) const {
        return start + (u64(page) * heads + head) * 2 * TO_VALUE + token % PAGE_TOKENS * SIZE;
    }
};

// What turns a product of a query and a key into a power of two: log2(e) / √SIZE.
template <u32 SIZE> __device__ float score_scale() { return 1.44269504f / sqrtf(SIZE); }

// Below any real score, and unlike -∞ it can be subtracted from itself.
constexpr float NO_PEAK = -1e30f;

// A block takes a row, and a thread one frequency.
__device__ inline void turn(Rows<f32> output, const u32 *positions, const f32 *frequencies) {
    const u32 row = blockIdx.x, half = output.columns / 2, i = threadIdx.x;
    sincosf(positions[row] * frequencies[i], output[row] + half + i, output[row] + i);
}

// A block takes part of a row, and a thread eight of its numbers. So a head is SIZE / 8 lanes of a warp, and the number
// that each is rotated with lies half of those lanes away.
template <typename T, u32 SIZE>
__device__ void rotate_and_cache(Rows<T> qkv, Heads heads, const f32 *head_scale, float epsilon, Rows<f32> rotations,
                                 const u32 *slots, T *layer) {
    constexpr u32 LANES = SIZE / 8;
    const u32 row = blockIdx.x, column = (blockIdx.y * blockDim.x + threadIdx.x) * 8;
    const u32 head = column / SIZE, within = column % SIZE, first_value = heads.query + heads.key_value;
    const bool exists = column < qkv.columns, turns = head < first_value;

    Eight x = exists ? load(qkv[row] + column) : splat(0);
    if (head_scale) {
        const float factor = rsqrtf(reduce_lanes<LANES>(dot(x, x), Sum()) / SIZE + epsilon);
        if (turns) x = x * factor * load(head_scale + column);
    }
    Eight partner;
    UNROLL for (int i = 0; i < 8; i++) partner.at[i] = __shfl_xor_sync(EVERY_LANE, x.at[i], LANES / 2);
    if (turns) {
        const f32 *cosines = rotations[row] + within % (SIZE / 2);
        x = x * load(cosines) + partner * load(cosines + SIZE / 2) * (within < SIZE / 2 ? -1.0f : 1.0f);
        store(qkv[row] + column, x);
    }

    const u32 slot = slots[row];
    if (exists && head >= heads.query && slot != NO_SLOT) {
        const Cache<T, SIZE> cache{layer, heads.key_value};
        T *key = cache.key(slot / PAGE_TOKENS, head - (turns ? heads.query : first_value), slot);
        store(key + (turns ? 0 : cache.TO_VALUE) + within, x);
    }
}
