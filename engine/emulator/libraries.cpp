// The parts of cuBLASLt that need a GPU, and the handles that candle opens but Fatwood does not use.
//
// Descriptors are left to NVIDIA's own library, which checks their attributes' sizes and supplies their defaults.

#include <algorithm>
#include <bit>
#include <cublasLt.h>
#include <cublas_v2.h>
#include <curand.h>

#include "gpu.h"

namespace {

template <typename T> T attribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t which) {
    T value;
    size_t size;
    if (cublasLtMatmulDescGetAttribute(operation, which, &value, sizeof(T), &size) != CUBLAS_STATUS_SUCCESS) abort();
    return value;
}

template <typename T> T attribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t which) {
    T value;
    size_t size;
    if (cublasLtMatrixLayoutGetAttribute(layout, which, &value, sizeof(T), &size) != CUBLAS_STATUS_SUCCESS) abort();
    return value;
}

// In cuBLASLt's terms: its columns lie `lead` apart.
struct Matrix {
    void *start;
    cudaDataType type;
    size_t rows, columns, lead;

    static Matrix of(const void *start, cublasLtMatrixLayout_t layout) {
        return {const_cast<void *>(start), attribute<cudaDataType>(layout, CUBLASLT_MATRIX_LAYOUT_TYPE),
                attribute<uint64_t>(layout, CUBLASLT_MATRIX_LAYOUT_ROWS),
                attribute<uint64_t>(layout, CUBLASLT_MATRIX_LAYOUT_COLS),
                attribute<uint64_t>(layout, CUBLASLT_MATRIX_LAYOUT_LD)};
    }

    // Only what would reach the tensor cores.
    bool is_on(Gpu &gpu) const {
        const size_t width = type == CUDA_R_32F ? 4 : 2;
        return (type == CUDA_R_32F || type == CUDA_R_16BF) && rows % 8 == 0 && lead % 8 == 0 && rows <= lead &&
               gpu.holds(start, ((columns - 1) * lead + rows) * width);
    }

    void read_column(size_t column, float *to) const {
        if (type == CUDA_R_32F) {
            std::copy_n(static_cast<float *>(start) + column * lead, rows, to);
            return;
        }
        const uint16_t *from = static_cast<uint16_t *>(start) + column * lead;
        for (size_t row = 0; row < rows; row++) to[row] = std::bit_cast<float>(uint32_t(from[row]) << 16);
    }

    void write(size_t row, size_t column, float value) const {
        if (type == CUDA_R_32F) {
            static_cast<float *>(start)[column * lead + row] = value;
        } else {
            static_cast<__nv_bfloat16 *>(start)[column * lead + row] = __float2bfloat16_rn(value);
        }
    }
};

// The checks are meant for the kernels, and would keep this from being vectorised.
[[gnu::no_sanitize_undefined]] float dot(const float *a, const float *b, size_t length) {
    float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
    for (size_t i = 0; i < length; i++) sum += a[i] * b[i];
    return sum;
}

// d = aᵀ × b + bias.
void multiply(const Matrix &a, const Matrix &b, const std::optional<Matrix> &bias, const Matrix &d) {
    const size_t depth = a.rows;
    std::vector<float> left(depth), right(depth * b.columns), biases(d.rows);
    if (bias) bias->read_column(0, biases.data());
    for (size_t column = 0; column < b.columns; column++) b.read_column(column, &right[column * depth]);
    for (size_t row = 0; row < d.rows; row++) {
        a.read_column(row, left.data());
        for (size_t column = 0; column < d.columns; column++) {
            d.write(row, column, dot(left.data(), &right[column * depth], depth) + biases[row]);
        }
    }
}

} // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    *handle = reinterpret_cast<cublasLtHandle_t>(current_gpu);
    return current_gpu ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t results[], int *count) {
    trace("plan");
    results[0] = {};
    *count = 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha,
                              const void *a_start, cublasLtMatrixLayout_t a_layout, const void *b_start,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *, cublasLtMatrixLayout_t,
                              void *d_start, cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream) {
    Gpu &gpu = *reinterpret_cast<Gpu *>(handle);
    const Matrix a = Matrix::of(a_start, a_layout), b = Matrix::of(b_start, b_layout),
                 d = Matrix::of(d_start, d_layout);
    const auto epilogue = attribute<cublasLtEpilogue_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE);
    std::optional<Matrix> bias;
    if (epilogue == CUBLASLT_EPILOGUE_BIAS) {
        bias = {attribute<void *>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER), d.type, d.rows, 1, d.rows};
    }

    const bool is_emulated = attribute<cublasOperation_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T &&
                             attribute<cublasOperation_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_N &&
                             (bias || epilogue == CUBLASLT_EPILOGUE_DEFAULT) &&
                             *static_cast<const float *>(alpha) == 1 && *static_cast<const float *>(beta) == 0;
    if (!is_emulated) return CUBLAS_STATUS_NOT_SUPPORTED;
    const bool agree = a.type == b.type && a.rows == b.rows && a.columns == d.rows && b.columns == d.columns;
    const bool exist = a.is_on(gpu) && b.is_on(gpu) && d.is_on(gpu) && (!bias || bias->is_on(gpu));
    if (!agree || !exist || b.start == d.start || !gpu.holds(workspace, workspace_bytes)) {
        return CUBLAS_STATUS_INVALID_VALUE;
    }
    trace("multiply");
    const CUresult queued = stream_of(stream).submit([=] { multiply(a, b, bias, d); });
    return queued == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    *handle = nullptr;
    return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasDestroy(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t) { return CUBLAS_STATUS_SUCCESS; }

curandStatus_t curandCreateGenerator(curandGenerator_t *generator, curandRngType_t) {
    *generator = nullptr;
    return CURAND_STATUS_SUCCESS;
}
curandStatus_t curandDestroyGenerator(curandGenerator_t) { return CURAND_STATUS_SUCCESS; }
curandStatus_t curandSetStream(curandGenerator_t, cudaStream_t) { return CURAND_STATUS_SUCCESS; }
curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t, unsigned long long) {
    return CURAND_STATUS_SUCCESS;
}
