// Draws a token from each row of logits, as `Draw` describes. A block takes a row.
//
// Nothing is sorted. Top-k and top-p each come down to a lowest *rank* that is kept, which a radix search finds in a
// few passes. Weights are summed as integers, so a draw does not depend on the order in which threads add them.
#pragma once

#include "rows.cuh"

constexpr u32 SAMPLE_THREADS = 1024;
constexpr u32 DIGIT_BITS = 11, BINS = 1 << DIGIT_BITS, RANK_BITS = 5 * DIGIT_BITS;
// A weight of at most 1 takes 30 bits, which leaves these for the token.
constexpr u32 TOKEN_BITS = RANK_BITS - 30;
// The mass of the likeliest token. That of the largest vocabulary still fits in 63 bits.
constexpr float FULL_MASS = float(1ull << 38);

static_assert(BINS == 2 * SAMPLE_THREADS, "each thread searches two bins");

struct Draw {
    float temperature;
    u32 top_k;
    float top_p;
    u32 point;
};

// Calls `visit` with each token and logit, eight at a time from `start` in steps of `step`.
template <typename Visit> __device__ void each_logit(const f32 *logits, u32 start, u32 end, u32 step, Visit visit) {
    _Pragma("unroll 4") for (u32 first = start; first < end; first += step) {
        const Eight eight = load(logits + first);
        UNROLL for (u32 i = 0; i < 8; i++) {
            if (first + i < end) visit(first + i, eight.at[i]);
        }
    }
}

// Shared memory adds only 32 bits at once. A 64-bit `atomicAdd` is a loop that spins while other threads interfere.
__device__ inline void add_in_halves(u64 *sum, u64 amount) {
    u32 *halves = reinterpret_cast<u32 *>(sum);
    const u32 low = u32(amount), carry = atomicAdd(halves, low) + low < low, high = u32(amount >> 32) + carry;
    if (high) atomicAdd(halves + 1, high);
}

// The tokens of a row that are still in the running.
struct Candidates {
    const f32 *logits;
    u32 vocabulary;
    float peak, scale;
    u64 lowest_rank;

    // Calls `visit` with each one's token, rank and mass. A likelier token has a higher rank, and no two have the same.
    template <typename Visit> __device__ void each(u32 start, u32 end, u32 step, Visit visit) const {
        each_logit(logits, start, end, step, [&](u32 token, float logit) {
            const float weight = exp2f((logit - peak) * scale);
            const u64 rank = u64(__float_as_uint(weight)) << TOKEN_BITS | ((1 << TOKEN_BITS) - 1 - token);
            const u64 mass = u64(weight * FULL_MASS);
            if (mass > 0 && rank >= lowest_rank) visit(token, rank, mass);
        });
    }

    // Keeps the fewest of the likeliest whose amounts reach `wanted`: a share of their mass, or else a number of them.
    __device__ void keep_likeliest(bool by_mass, double wanted) {
        __shared__ u64 amounts[BINS], chosen_missing;
        __shared__ u32 counts[BINS], chosen_bin;
        // The digits found so far of the rank at which the amount is reached, and what the ranks above them lack.
        u64 digits = 0, missing = 0;
        for (u32 shift = RANK_BITS - DIGIT_BITS;; shift -= DIGIT_BITS) {
            const u32 upper = BINS - 1 - 2 * threadIdx.x, lower = upper - 1;
            __syncthreads();
            amounts[upper] = amounts[lower] = counts[upper] = counts[lower] = 0;
            __syncthreads();
            each(threadIdx.x * 8, vocabulary, SAMPLE_THREADS * 8, [&](u32, u64 rank, u64 mass) {
                if (rank >> shift >> DIGIT_BITS != digits) return;
                atomicAdd(&counts[(rank >> shift) % BINS], 1u);
                if (by_mass) add_in_halves(&amounts[(rank >> shift) % BINS], mass);
            });
            __syncthreads();

            auto amount = [&](u32 bin) { return by_mass ? amounts[bin] : u64(counts[bin]); };
            const Stretch own = lay_end_to_end(amount(upper) + amount(lower));
            if (shift == RANK_BITS - DIGIT_BITS) {
                missing = Max()(Min()(u64(ceil(by_mass ? wanted * own.total : wanted)), own.total), u64(1));
            }
            if (own.start < missing && missing <= own.end) {
                const bool in_upper = missing <= own.start + amount(upper);
                chosen_bin = in_upper ? upper : lower;
                chosen_missing = missing - own.start - (in_upper ? 0 : amount(upper));
            }
            __syncthreads();
            digits = digits << DIGIT_BITS | chosen_bin;
            missing = chosen_missing;
            // The search ends once the whole bin is needed.
            if (shift == 0 || counts[chosen_bin] == 1 || amount(chosen_bin) == missing) {
                lowest_rank = Max()(lowest_rank, digits << shift);
                return;
            }
        }
    }

    // Writes the one that covers `point`. Each thread takes a run of tokens, so that threads are in the tokens' order.
    __device__ void pick(u32 point, float log_total, Drawn *drawn) const {
        const u32 run = divide_up(vocabulary, SAMPLE_THREADS * 8) * 8;
        const u32 start = threadIdx.x * run, end = min(start + run, vocabulary);
        u64 reached = 0;
        each(start, end, 8, [&](u32, u64, u64 mass) { reached += mass; });
        const Stretch own = lay_end_to_end(reached);
        const u64 target = __umul64hi(own.total, u64(point) << 32);
        if (target < own.start || target >= own.end) return;
        reached = own.start;
        each(start, end, 8, [&](u32 token, u64, u64 mass) {
            if (reached <= target) *drawn = {token, logits[token] - log_total};
            reached += mass;
        });
    }
};

// Each of the `masks` is its row of logits, and then a bit for each token that is allowed.
__device__ inline void forbid_tokens(Rows<f32> logits, const u32 *masks) {
    const u32 *mask = masks + blockIdx.x * (1 + divide_up(logits.columns, 32)), first = own_column();
    if (first >= logits.columns) return;
    const u32 allowed = mask[1 + first / 32] >> first % 32;
    f32 *place = logits[mask[0]] + first;
    Eight eight = load(place);
    UNROLL for (u32 i = 0; i < 8; i++) eight.at[i] = allowed >> i & 1 ? eight.at[i] : -INFINITY;
    store(place, eight);
}

// ln Σ exp of a row. Each thread keeps its total relative to the largest logit that it has seen, so one pass will do.
__device__ inline void total_logits(Rows<f32> logits, Rows<f32> log_totals) {
    float own_peak = -INFINITY, own_total = 0;
    each_logit(logits[blockIdx.x], threadIdx.x * 8, logits.columns, SAMPLE_THREADS * 8, [&](u32, float logit) {
        if (logit > own_peak) {
            own_total = own_total * expf(own_peak - logit) + 1;
            own_peak = logit;
        } else if (logit > -INFINITY) {
            own_total += expf(logit - own_peak);
        }
    });
    const float peak = reduce_block(own_peak, Max());
    const float total = reduce_block(own_total * expf(own_peak - peak), Sum());
    if (threadIdx.x == 0) *log_totals[blockIdx.x] = peak + logf(total);
}

__device__ inline void draw_tokens(Rows<f32> logits, Rows<f32> log_totals, const Draw *draws, Drawn *drawn) {
    const u32 row = blockIdx.x;
    const Draw draw = draws[row];
    float own_peak = -INFINITY;
    u32 own_best = NO_TOKEN;
    each_logit(logits[row], threadIdx.x * 8, logits.columns, SAMPLE_THREADS * 8, [&](u32 token, float logit) {
        if (logit <= own_peak) return;
        own_peak = isnan(logit) ? INFINITY : logit;
        own_best = token;
    });
    const float peak = reduce_block(own_peak, Max());
    if (isinf(peak) || draw.temperature == 0) {
        const u32 best = reduce_block(own_peak == peak ? own_best : NO_TOKEN, Min());
        if (threadIdx.x == 0) drawn[row] = {isinf(peak) ? NO_TOKEN : best, peak - *log_totals[row]};
        return;
    }

    Candidates candidates{logits[row], logits.columns, peak, 1.44269504f / draw.temperature, 0};
    if (draw.top_k > 0) candidates.keep_likeliest(false, draw.top_k);
    if (draw.top_p < 1) candidates.keep_likeliest(true, draw.top_p);
    candidates.pick(draw.point, *log_totals[row], drawn + row);
}
