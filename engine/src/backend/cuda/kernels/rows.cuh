// Kernels that compute each row on its own: embedding, add and norm, activations and pooling.
//
// A block takes the row `blockIdx.x`. In all but the norm, a thread takes the eight columns at `own_column()`.
#pragma once

#include "together.cuh"

// A token with this bit is the index of one that the last step drew. See `TokenId::awaited`.
constexpr u32 AWAITED = 1u << 31;
// What is drawn from logits that are not finite.
constexpr u32 NO_TOKEN = ~0u;
// So a norm's widest row is 1,024 threads × 2 × 8 columns.
constexpr u32 NORM_ROUNDS = 2;

struct Drawn {
    u32 token;
    float log_probability;
};

enum class Activation : u32 { Gelu, Relu, Tanh, SwiGlu };
enum class Pooling : u32 { First, Last, Mean, Max };

__device__ inline u32 own_column() { return (blockIdx.y * blockDim.x + threadIdx.x) * 8; }

template <typename T>
__device__ void embed(Rows<T> output, const u32 *tokens, const u32 *positions, const Drawn *drawn, const T *words,
                      const f32 *places) {
    const u32 row = blockIdx.x, column = own_column();
    if (column >= output.columns) return;
    u32 token = tokens[row];
    if (token & AWAITED) token = drawn[token ^ AWAITED].token;
    // The request has failed, which the host is about to learn.
    if (token == NO_TOKEN) token = 0;
    Eight sum = load(words + u64(token) * output.columns + column);
    if (places) sum = sum + load(places + u64(positions[row]) * output.columns + column);
    store(output[row] + column, sum);
}

// If `adds`, then `normed` comes in holding what to add to `residual`. A row is read once and stays in registers.
template <typename T>
__device__ void add_and_norm(Rows<T> residual, Rows<T> normed, u32 adds, const f32 *scale, const f32 *shift,
                             float epsilon) {
    const u32 row = blockIdx.x, columns = residual.columns;
    Eight x[NORM_ROUNDS];
    auto each_eight = [&](auto visit) {
#pragma unroll
        for (u32 round = 0; round < NORM_ROUNDS; round++) {
            const u32 column = (round * blockDim.x + threadIdx.x) * 8;
            if (column < columns) visit(x[round], column);
        }
    };

    float sum = 0, squares = 0;
    each_eight([&](Eight &x, u32 column) {
        x = load(residual[row] + column);
        if (adds) {
            x = x + load(normed[row] + column);
            store(residual[row] + column, x);
        }
        sum += dot(x, splat(1));
    });
    const float centre = shift ? reduce_block(sum, Sum()) / columns : 0;
    each_eight([&](Eight &x, u32) {
        x = x + splat(-centre);
        squares += dot(x, x);
    });
    const float factor = rsqrtf(reduce_block(squares, Sum()) / columns + epsilon);
    each_eight([&](Eight &x, u32 column) {
        x = x * factor * load(scale + column);
        store(normed[row] + column, shift ? x + load(shift + column) : x);
    });
}

// Works in place. For SwiGLU the columns are the gate, and as many again follow them.
template <typename T> __device__ void activate(Rows<T> rows, Activation activation) {
    if (own_column() >= rows.columns) return;
    T *place = rows[blockIdx.x] + own_column();
    const Eight x = load(place), up = activation == Activation::SwiGlu ? load(place + rows.columns) : x;
    store(place, combine(x, up, [=](float x, float up) {
              switch (activation) {
              case Activation::Gelu: return 0.5f * x * (1 + erff(x * 0.70710678f));
              case Activation::Relu: return x < 0 ? 0 : x;
              case Activation::Tanh: return tanhf(x);
              default: return x / (1 + expf(-x)) * up;
              }
          }));
}

// The rows of sequence `i` run from `starts[i]` to `starts[i + 1]`.
template <typename T> __device__ void pool(Rows<T> input, Rows<T> output, const u32 *starts, Pooling pooling) {
    const u32 sequence = blockIdx.x, column = own_column(), start = starts[sequence], end = starts[sequence + 1];
    if (column >= output.columns || start == end) return;
    Eight pooled = load(input[pooling == Pooling::Last ? end - 1 : start] + column);
    if (pooling == Pooling::Mean) {
        for (u32 row = start + 1; row < end; row++) pooled = pooled + load(input[row] + column);
        pooled = pooled * (1.0f / (end - start));
    } else if (pooling == Pooling::Max) {
        for (u32 row = start + 1; row < end; row++) pooled = combine(pooled, load(input[row] + column), Max());
    }
    store(output[sequence] + column, pooled);
}
