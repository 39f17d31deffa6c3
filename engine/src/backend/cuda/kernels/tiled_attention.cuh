// Attention of many queries at once: a decoder's prompt, or an encoder's text.
//
// A block takes one head of up to 32 queries, and brings the keys and then the values through shared memory 32 at a
// time, with a running softmax. Each warp has eight of the queries. For the scores a lane takes one key, and for the
// sums it takes every 32nd number of the values.
//
// The grid is (tiles of queries, query heads).
#pragma once

#include "cache.cuh"

constexpr u32 TILE = WARP;
constexpr u32 TILE_THREADS = 128;
constexpr u32 WARP_QUERIES = 8;

// Copies `count` rows that `locate` finds into `tile`, and zeros after them.
template <u32 SIZE, u32 STRIDE, typename Locate>
__device__ void stage(float (&tile)[TILE][STRIDE], u32 count, float factor, Locate locate) {
    // The tile's last contents may still be being read.
    __syncthreads();
    UNROLL for (u32 first = 0; first < TILE * SIZE; first += TILE_THREADS * 8) {
        const u32 row = (first + threadIdx.x * 8) / SIZE, column = threadIdx.x * 8 % SIZE;
        store(&tile[row][column], row < count ? load(locate(row) + column) * factor : splat(0));
    }
    __syncthreads();
}

// `key_at` finds a key of this head by its position, and its value lies `to_value` further on.
template <typename T, u32 SIZE, bool CAUSAL, typename Locate>
__device__ void attend_tile(Rows<T> queries, Rows<T> output, Work work, Locate key_at, u32 to_value) {
    constexpr u32 OWN_COLUMNS = SIZE / WARP;
    // The padding spreads the lanes' keys over all the banks.
    __shared__ __align__(16) float query_tile[TILE][SIZE], tile[TILE][SIZE + 4];
    __shared__ __align__(16) float weights[TILE_THREADS / WARP][TILE][WARP_QUERIES];

    const u32 head = blockIdx.y, warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, first = warp * WARP_QUERIES;
    const bool has_queries = first < work.queries;
    stage<SIZE>(query_tile, work.queries, score_scale<SIZE>(),
                [&](u32 query) { return queries[work.row + query] + head * SIZE; });

    // A lane's total covers only its own keys, until the end.
    Eight peak = splat(NO_PEAK), total = splat(0), sums[OWN_COLUMNS] = {};
    for (u32 start = 0; start < work.keys; start += TILE) {
        const u32 count = min(TILE, work.keys - start);
        stage<SIZE>(tile, count, 1, [&](u32 key) { return key_at(start + key); });
        if (has_queries) {
            Eight scores = splat(0), fading;
            for (u32 column = 0; column < SIZE; column += 8) {
                const Eight key = load(&tile[lane][column]);
                UNROLL for (u32 q = 0; q < WARP_QUERIES; q++) {
                    scores.at[q] += dot(load(&query_tile[first + q][column]), key);
                }
            }
            UNROLL for (u32 q = 0; q < WARP_QUERIES; q++) {
                const bool is_future = CAUSAL && start + lane + work.queries > work.keys + first + q;
                const float score = lane < count && !is_future ? scores.at[q] : -INFINITY;
                const float higher = fmaxf(peak.at[q], reduce_lanes<WARP>(score, Max()));
                fading.at[q] = exp2f(peak.at[q] - higher);
                scores.at[q] = exp2f(score - higher);
                peak.at[q] = higher;
            }
            store(weights[warp][lane], scores);
            total = total * fading + scores;
            UNROLL for (u32 c = 0; c < OWN_COLUMNS; c++) sums[c] = sums[c] * fading;
        }

        stage<SIZE>(tile, count, 1, [&](u32 key) { return key_at(start + key) + to_value; });
        for (u32 key = 0; has_queries && key < count; key++) {
            const Eight weight = load(weights[warp][key]);
            UNROLL for (u32 c = 0; c < OWN_COLUMNS; c++) sums[c] = sums[c] + weight * tile[key][c * WARP + lane];
        }
    }

    UNROLL for (u32 q = 0; q < WARP_QUERIES; q++) {
        if (first + q >= work.queries) break;
        const float factor = 1 / reduce_lanes<WARP>(total.at[q], Sum());
        T *to = output[work.row + first + q] + head * SIZE + lane;
        UNROLL for (u32 c = 0; c < OWN_COLUMNS; c++) to[c * WARP] = T(sums[c].at[q] * factor);
    }
}

template <typename T, u32 SIZE>
__device__ void prefill_attention(Rows<T> queries, Rows<T> output, Heads heads, const Work *works, const u32 *pages,
                                  T *layer) {
    const Work work = works[blockIdx.x];
    const Cache<T, SIZE> cache{layer, heads.key_value};
    const u32 key_head = blockIdx.y / (heads.query / heads.key_value);
    auto key_at = [&](u32 token) { return cache.key(pages[work.source + token / PAGE_TOKENS], key_head, token); };
    attend_tile<T, SIZE, true>(queries, output, work, key_at, cache.TO_VALUE);
}

template <typename T, u32 SIZE>
__device__ void encoder_attention(Rows<T> queries, Rows<T> output, Heads heads, const Work *works,
                                  Rows<T> keys_values) {
    const Work work = works[blockIdx.x];
    const u32 key_head = blockIdx.y / (heads.query / heads.key_value);
    auto key_at = [&](u32 token) { return keys_values[work.source + token] + key_head * SIZE; };
    attend_tile<T, SIZE, false>(queries, output, work, key_at, heads.key_value * SIZE);
}
