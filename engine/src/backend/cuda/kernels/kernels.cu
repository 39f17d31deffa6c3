// The entry points, named for their precision and head size. nvcc compiles this file for GPUs, and the emulator
// compiles it for the CPU.

#include "decode_attention.cuh"
#include "lora.cuh"
#include "rows.cuh"
#include "sample.cuh"
#include "tiled_attention.cuh"

// The emulator has its own, which also lists the kernel.
#ifndef KERNEL
// The largest blocks ask to be alone on their multiprocessor, and so get enough registers not to spill.
#define KERNEL(name, threads_max, ...)                                                                                 \
    extern "C" __global__ void __launch_bounds__(threads_max, threads_max / 1024) name(__VA_ARGS__)
#endif

KERNEL(rotations, 64, Rows<f32> output, const u32 *positions, const f32 *frequencies) {
    turn(output, positions, frequencies);
}

KERNEL(log_totals, SAMPLE_THREADS, Rows<f32> logits, Rows<f32> totals) { total_logits(logits, totals); }

KERNEL(restrict, 128, Rows<f32> logits, const u32 *masks) { forbid_tokens(logits, masks); }

KERNEL(sample, SAMPLE_THREADS, Rows<f32> logits, Rows<f32> totals, const Draw *draws, Drawn *drawn) {
    draw_tokens(logits, totals, draws, drawn);
}

#define FOR_HEAD_SIZE(T, SIZE)                                                                                         \
    KERNEL(rotate_and_cache_##T##_##SIZE, 128, Rows<T> qkv, Heads heads, const f32 *head_scale, float epsilon,         \
           Rows<f32> rotations, const u32 *slots, T *layer) {                                                          \
        rotate_and_cache<T, SIZE>(qkv, heads, head_scale, epsilon, rotations, slots, layer);                           \
    }                                                                                                                  \
    KERNEL(decode_attention_##T##_##SIZE, DECODE_THREADS, Rows<T> queries, Rows<T> output, Heads heads,                \
           const Work *works, const u32 *pages, T *layer, u32 splits_wanted, Partial *partials, u32 *arrivals) {       \
        decode_attention<T, SIZE>(queries, output, heads, works, pages, layer, splits_wanted, partials, arrivals);     \
    }                                                                                                                  \
    KERNEL(prefill_attention_##T##_##SIZE, TILE_THREADS, Rows<T> queries, Rows<T> output, Heads heads,                 \
           const Work *works, const u32 *pages, T *layer) {                                                            \
        prefill_attention<T, SIZE>(queries, output, heads, works, pages, layer);                                       \
    }                                                                                                                  \
    KERNEL(encoder_attention_##T##_##SIZE, TILE_THREADS, Rows<T> queries, Rows<T> output, Heads heads,                 \
           const Work *works, Rows<T> keys_values) {                                                                   \
        encoder_attention<T, SIZE>(queries, output, heads, works, keys_values);                                        \
    }

#define FOR_PRECISION(T)                                                                                               \
    KERNEL(embed_##T, 128, Rows<T> output, const u32 *tokens, const u32 *positions, const Drawn *drawn,                \
           const T *words, const f32 *places) {                                                                        \
        embed(output, tokens, positions, drawn, words, places);                                                        \
    }                                                                                                                  \
    KERNEL(add_and_norm_##T, 1024, Rows<T> residual, Rows<T> normed, u32 adds, const f32 *scale, const f32 *shift,     \
           float epsilon) {                                                                                            \
        add_and_norm(residual, normed, adds, scale, shift, epsilon);                                                   \
    }                                                                                                                  \
    KERNEL(add_lora_##T, LORA_THREADS, Rows<T> input, Rows<T> output, const Part<T> *const *adapters, u32 site) {      \
        add_lora(input, output, adapters, site);                                                                       \
    }                                                                                                                  \
    KERNEL(activate_##T, 128, Rows<T> rows, Activation activation) { activate(rows, activation); }                     \
    KERNEL(pool_##T, 128, Rows<T> input, Rows<T> output, const u32 *starts, Pooling pooling) {                         \
        pool(input, output, starts, pooling);                                                                          \
    }                                                                                                                  \
    FOR_HEAD_SIZE(T, 32)                                                                                               \
    FOR_HEAD_SIZE(T, 64)                                                                                               \
    FOR_HEAD_SIZE(T, 128)

FOR_PRECISION(f32)
FOR_PRECISION(bf16)
