#include "gpu.h"

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <sys/mman.h>
#include <unistd.h>

thread_local Gpu *current_gpu;
thread_local bool is_capturing;

namespace {

// All that the kernels need. Real allocations are aligned further, which would leave a gap before the guard.
constexpr size_t ALIGNMENT = 16;
const size_t PAGE = getpagesize();

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

std::deque<Gpu> *read_gpus() {
    auto *all = new std::deque<Gpu>;
    std::istringstream list(std::getenv("EMULATOR_GPUS") ?: "9.0:4096");
    int major, minor;
    size_t index, mebibytes;
    long lifetime;
    for (char mark; list >> major >> mark >> minor >> mark >> mebibytes; list >> mark) {
        Gpu &gpu = all->emplace_back();
        gpu.major = major, gpu.minor = minor, gpu.bytes = mebibytes << 20;
    }
    if (std::sscanf(std::getenv("EMULATOR_FAULT") ?: "", "%zu:%ld", &index, &lifetime) == 2) {
        all->at(index).lifetime = lifetime;
    }
    return all;
}

} // namespace

// They are never destroyed, because threads may still use them while the process exits.
std::deque<Gpu> &gpus() {
    static std::deque<Gpu> *all = read_gpus();
    return *all;
}

size_t Gpu::free_bytes() {
    const std::lock_guard lock(mutex);
    size_t left = bytes;
    for (const auto &[start, taken] : allocations) left -= taken;
    return left;
}

char *Gpu::allocate(size_t wanted) {
    if (wanted == 0 || wanted > free_bytes()) return nullptr;
    const size_t usable = round_up(wanted, PAGE);
    void *mapped = mmap(nullptr, usable + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) return nullptr;
    char *first_page = static_cast<char *>(mapped) + PAGE;
    mprotect(first_page, usable, PROT_READ | PROT_WRITE);
    const std::lock_guard lock(mutex);
    char *start = first_page + usable - round_up(wanted, ALIGNMENT);
    allocations[start] = wanted;
    return start;
}

void Gpu::release(char *start) {
    const std::lock_guard lock(mutex);
    const size_t usable = round_up(allocations.at(start), PAGE);
    allocations.erase(start);
    munmap(start - reinterpret_cast<uintptr_t>(start) % PAGE - PAGE, usable + 2 * PAGE);
}

bool Gpu::holds(const void *place, size_t wanted) {
    const std::lock_guard lock(mutex);
    const char *start = static_cast<const char *>(place);
    auto after = allocations.upper_bound(start);
    return after-- != allocations.begin() && start + wanted <= after->first + after->second;
}

CUresult Stream::submit(Task task) {
    if (current_gpu != &gpu) return CUDA_ERROR_INVALID_CONTEXT;
    const std::lock_guard lock(mutex);
    recording ? recording->push_back(std::move(task)) : queued.push_back(std::move(task));
    return gpu.health();
}

size_t Stream::mark() {
    const std::lock_guard lock(mutex);
    return done + queued.size();
}

bool Stream::has_passed(size_t mark) {
    const std::lock_guard lock(mutex);
    return done >= mark;
}

CUresult Stream::run_until(size_t mark) {
    // The fibers, and the kernels' shared memory, serve one grid at a time.
    static std::mutex running;
    if (is_capturing) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    const std::lock_guard lock(mutex);
    for (; done < mark; done++, queued.pop_front()) {
        const std::lock_guard turn(running);
        if (gpu.lifetime > 0) gpu.lifetime--;
        if (gpu.health() == CUDA_SUCCESS) queued.front()();
    }
    return gpu.health();
}

void trace(const std::string &event) {
    static FILE *file = std::getenv("EMULATOR_TRACE") ? std::fopen(std::getenv("EMULATOR_TRACE"), "a") : nullptr;
    if (!file) return;
    std::fprintf(file, "%s\n", event.c_str());
    std::fflush(file);
}
