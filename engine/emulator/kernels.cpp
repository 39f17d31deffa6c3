// Compiles the kernels' own source for the CPU.

#include "kernels.h"

#include "threads.h"

namespace {

std::map<std::string, Kernel> listed;

template <typename T> T read_argument(const void *place) {
    T value;
    std::memcpy(&value, place, sizeof(T));
    return value;
}

template <typename... Parameters> bool list(const char *name, unsigned threads_max, void (*kernel)(Parameters...)) {
    auto bind = [=](void **next) -> std::function<void()> {
        return [=, arguments = std::tuple{read_argument<Parameters>(*next++)...}] { std::apply(kernel, arguments); };
    };
    return listed.emplace(name, Kernel{threads_max, bind}).second;
}

} // namespace

const std::map<std::string, Kernel> &kernels() { return listed; }

#define KERNEL(name, threads_max, ...)                                                                                 \
    static void name(__VA_ARGS__);                                                                                     \
    static const bool name##_is_listed = list(#name, threads_max, name);                                               \
    static void name(__VA_ARGS__)

#include "../src/backend/cuda/kernels/kernels.cu"
