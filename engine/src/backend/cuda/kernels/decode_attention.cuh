// Attention of one new token over its sequence's pages. Its speed is that of reading the cache.
//
// A block reads one *split* of a sequence's keys and values for one head, and serves up to four of the query heads that
// share it. So a lone sequence still occupies the whole GPU. The block that finishes last merges the splits, in their
// own order, so the result does not depend on which that was.
//
// The grid is (splits, groups of query heads, sequences), whatever the sequences' lengths, so that it can be replayed.
#pragma once

#include "cache.cuh"

constexpr u32 DECODE_THREADS = 128;
constexpr u32 DECODE_HEADS = 4;
// Tokens that a thread loads before it uses any.
constexpr u32 DECODE_DEPTH = 4;
// A shorter split costs more to merge than to read, and a longer one keeps the step waiting for a single block.
constexpr u32 SPLIT_TOKENS_MIN = 64, SPLIT_TOKENS_MAX = 512;

// Softmax-weighted values for some of the keys: Σ 2^(score - peak) × value, and the sum of those weights.
struct Partial {
    float peak, total;
    Eight sum;

    __device__ static Partial none() { return {NO_PEAK, 0, splat(0)}; }

    __device__ void raise_peak(float at_least) {
        const float higher = fmaxf(peak, at_least), factor = exp2f(peak - higher);
        *this = {higher, total * factor, sum * factor};
    }

    __device__ void add(float score, float weight, const Eight &value) {
        const float factor = exp2f(score - peak);
        total += weight * factor;
        sum = sum + value * factor;
    }

    __device__ void merge(const Partial &other) {
        raise_peak(other.peak);
        add(other.peak, other.total, other.sum);
    }

    // Reads what another block wrote, past this multiprocessor's own cache.
    __device__ Partial fresh() const {
        Partial copy{__ldcg(&peak), __ldcg(&total), {}};
        UNROLL for (int i = 0; i < 8; i++) copy.sum.at[i] = __ldcg(&sum.at[i]);
        return copy;
    }
};

// `partials` has room for DECODE_HEADS × SIZE / 8 from each block. `arrivals` has a zero for each sequence and group of
// heads, and is left so.
template <typename T, u32 SIZE>
__device__ void decode_attention(Rows<T> queries, Rows<T> output, Heads heads, const Work *works, const u32 *pages,
                                 T *layer, u32 splits_wanted, Partial *partials, u32 *arrivals) {
    // A *team* of lanes takes one token at a time, and each lane eight of its numbers.
    constexpr u32 LANES = SIZE / 8, TEAMS = DECODE_THREADS / LANES;
    const u32 team = threadIdx.x / LANES, lane = threadIdx.x % LANES;

    const Work work = works[blockIdx.z];
    const u32 preferred = min(max(divide_up(work.keys, splits_wanted), SPLIT_TOKENS_MIN), SPLIT_TOKENS_MAX);
    const u32 split_tokens = divide_up(max(preferred, divide_up(work.keys, gridDim.x)), PAGE_TOKENS) * PAGE_TOKENS;
    const u32 splits = divide_up(work.keys, split_tokens), split = blockIdx.x;
    if (split >= splits) return;
    const u32 start = split * split_tokens, end = min(start + split_tokens, work.keys);

    const u32 sharing = heads.query / heads.key_value, groups = divide_up(sharing, DECODE_HEADS);
    const u32 key_head = blockIdx.y / groups, skipped = blockIdx.y % groups * DECODE_HEADS;
    const u32 first_head = key_head * sharing + skipped, head_count = min(DECODE_HEADS, sharing - skipped);

    Eight query[DECODE_HEADS];
    Partial own[DECODE_HEADS];
    UNROLL for (u32 h = 0; h < DECODE_HEADS; h++) {
        const T *from = queries[work.row] + (first_head + h) * SIZE + lane * 8;
        query[h] = h < head_count ? load(from) * score_scale<SIZE>() : splat(0);
        own[h] = Partial::none();
    }

    const Cache<T, SIZE> cache{layer, heads.key_value};
    for (u32 round = start; round < end; round += TEAMS * DECODE_DEPTH) {
        Packed<T> keys[DECODE_DEPTH], values[DECODE_DEPTH];
        UNROLL for (u32 d = 0; d < DECODE_DEPTH; d++) {
            // Past the end, a page holds another request's numbers. A team reads the last token again, with no weight.
            const u32 token = min(round + d * TEAMS + team, end - 1);
            const T *key = cache.key(pages[work.source + token / PAGE_TOKENS], key_head, token) + lane * 8;
            keys[d] = fetch(key);
            values[d] = fetch(key + cache.TO_VALUE);
        }
        // This keeps the compiler from holding a load back until an earlier one has arrived.
        __syncwarp();
        UNROLL for (u32 h = 0; h < DECODE_HEADS; h++) {
            if (h >= head_count) break;
            float scores[DECODE_DEPTH], peak = NO_PEAK;
            UNROLL for (u32 d = 0; d < DECODE_DEPTH; d++) {
                const float score = reduce_lanes<LANES>(dot(query[h], keys[d].widen()), Sum());
                scores[d] = round + d * TEAMS + team < end ? score : -INFINITY;
                peak = fmaxf(peak, scores[d]);
            }
            own[h].raise_peak(peak);
            UNROLL for (u32 d = 0; d < DECODE_DEPTH; d++) own[h].add(scores[d], 1, values[d].widen());
        }
    }

    // From here on, team `h` looks after query head `h`.
    __shared__ Partial of_thread[DECODE_HEADS][DECODE_THREADS];
    UNROLL for (u32 h = 0; h < DECODE_HEADS; h++) of_thread[h][threadIdx.x] = own[h];
    __syncthreads();
    const bool has_head = team < head_count;
    Partial merged = Partial::none();
    for (u32 other = 0; has_head && other < TEAMS; other++) merged.merge(of_thread[team][other * LANES + lane]);

    if (splits > 1) {
        const u32 item = blockIdx.z * gridDim.y + blockIdx.y;
        auto of_split = [&](u32 split) -> Partial & {
            return partials[(u64(item) * gridDim.x + split) * DECODE_HEADS * LANES + threadIdx.x];
        };
        __shared__ bool is_last;
        if (has_head) of_split(split) = merged;
        __threadfence();
        __syncthreads();
        // This counts up to `splits - 1`, and then goes back to zero.
        if (threadIdx.x == 0) is_last = atomicInc(arrivals + item, splits - 1) == splits - 1;
        __syncthreads();
        if (!is_last) return;
        __threadfence();
        merged = Partial::none();
        if (!has_head) return;
#pragma unroll 8
        for (u32 other = 0; other < splits; other++) merged.merge(of_split(other).fresh());
    }
    if (has_head) store(output[work.row] + (first_head + team) * SIZE + lane * 8, merged.sum * (1 / merged.total));
}
