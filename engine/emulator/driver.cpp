// The part of the driver's API that Fatwood and candle call, with the signatures of NVIDIA's own header.

#include <set>

#include "gpu.h"
#include "kernels.h"
#include "threads.h"

#include <sys/mman.h>
#include <unistd.h>

namespace {

// As on an H100, so that work is divided as it is there.
constexpr int MULTIPROCESSORS = 132;
constexpr uint32_t FATBIN_MAGIC = 0xba55ed50;

struct Event {
    std::shared_ptr<Stream> stream;
    size_t mark = 0;
};

struct Function {
    Gpu *gpu;
    std::string name;
    const Kernel &kernel;
};

using Graph = std::vector<Task>;

template <typename Object, typename Handle> Object &object(Handle handle) {
    return *reinterpret_cast<Object *>(handle);
}

template <typename Place, typename Value> CUresult give(Place *place, Value value) {
    *place = (Place)value;
    return CUDA_SUCCESS;
}

template <typename Object, typename Handle> CUresult destroy(Handle handle) {
    delete &object<Object>(handle);
    return CUDA_SUCCESS;
}

// Pinned memory is known by its start.
std::mutex pinned_mutex;
std::set<const void *> &pinned = *new std::set<const void *>;

bool is_pinned(const void *start) {
    const std::lock_guard lock(pinned_mutex);
    return pinned.contains(start);
}

// Gives whole pages back to the system, so that a large cache costs the host nothing until it is used.
void zero(char *start, size_t bytes) {
    const size_t page = getpagesize(), before = std::min(bytes, -reinterpret_cast<uintptr_t>(start) % page);
    const size_t whole = (bytes - before) / page * page;
    std::memset(start, 0, before);
    madvise(start + before, whole, MADV_DONTNEED);
    std::memset(start + before + whole, 0, bytes - before - whole);
}

} // namespace

// Devices and contexts. A context is its GPU.

CUresult cuInit(unsigned) { return gpus().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return give(count, gpus().size()); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return size_t(ordinal) < gpus().size() ? give(device, ordinal) : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetName(char *name, int length, CUdevice) {
    std::snprintf(name, length, "Emulated GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, gpus().at(device).major);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, gpus().at(device).minor);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, MULTIPROCESSORS);
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return give(value, 1);
    default: return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return give(context, &gpus().at(device)); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { return give(context, current_gpu); }
CUresult cuCtxSetCurrent(CUcontext context) { return give(&current_gpu, context); }

// This would spoil another thread's capture, so it is allowed only on a GPU that holds nothing yet.
CUresult cuCtxSynchronize() {
    return current_gpu->free_bytes() == current_gpu->bytes ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult cuGetErrorString(CUresult, const char **text) { return give(text, "an emulated error"); }

// Streams and events.

CUresult cuStreamCreate(CUstream *stream, unsigned) {
    return give(stream, new std::shared_ptr(std::make_shared<Stream>(*current_gpu)));
}
CUresult cuStreamSynchronize(CUstream stream) { return stream_of(stream).run_until(stream_of(stream).mark()); }
CUresult cuStreamDestroy(CUstream stream) {
    cuStreamSynchronize(stream);
    return destroy<std::shared_ptr<Stream>>(stream);
}

CUresult cuEventCreate(CUevent *event, unsigned) { return give(event, new Event); }
CUresult cuEventDestroy(CUevent event) { return destroy<Event>(event); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
    if (stream_of(stream).recording) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    object<Event>(event) = {stream_of(stream).shared_from_this(), stream_of(stream).mark()};
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    const auto &[stream, mark] = object<Event>(event);
    return !stream || stream->has_passed(mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
    const auto &[stream, mark] = object<Event>(event);
    if (!stream) return CUDA_SUCCESS;
    if (!stream->has_passed(mark)) trace(stream->mark() > mark ? "wait with more queued" : "wait");
    return stream->run_until(mark);
}

// Memory.

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    if (!current_gpu) return CUDA_ERROR_INVALID_CONTEXT;
    *free = current_gpu->free_bytes(), *total = current_gpu->bytes;
    return current_gpu->health();
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
    if (is_capturing) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    trace("allocate");
    char *start = stream_of(stream).gpu.allocate(bytes);
    return start ? give(address, start) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    Gpu *gpu = &stream_of(stream).gpu;
    return stream_of(stream).submit([=] { gpu->release((char *)address); });
}

CUresult cuMemHostAlloc(void **start, size_t bytes, unsigned) {
    if (is_capturing) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    trace("pin");
    const std::lock_guard lock(pinned_mutex);
    return give(start, *pinned.insert(std::memset(std::malloc(bytes), 0xff, bytes)).first);
}

CUresult cuMemFreeHost(void *start) {
    const std::lock_guard lock(pinned_mutex);
    if (!pinned.erase(start)) return CUDA_ERROR_INVALID_VALUE;
    std::free(start);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    if (value != 0 || !stream_of(stream).gpu.holds((void *)to, bytes)) return CUDA_ERROR_INVALID_VALUE;
    return stream_of(stream).submit([=] { zero((char *)to, bytes); });
}

// Ordinary memory is read at once, and pinned memory only when the copy runs.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    if (!stream_of(stream).gpu.holds((void *)to, bytes)) return CUDA_ERROR_INVALID_VALUE;
    if (is_pinned(from)) return stream_of(stream).submit([=] { std::memcpy((void *)to, from, bytes); });
    return stream_of(stream).submit(
        [to, staged = std::string((const char *)from, bytes)] { staged.copy((char *)to, staged.size()); });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    if (!is_pinned(to) || !stream_of(stream).gpu.holds((void *)from, bytes)) return CUDA_ERROR_INVALID_VALUE;
    return stream_of(stream).submit([=] { std::memcpy(to, (void *)from, bytes); });
}

// Kernels. A module is its GPU.

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return std::memcmp(image, &FATBIN_MAGIC, 4) == 0 ? give(module, current_gpu) : CUDA_ERROR_INVALID_IMAGE;
}
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    static std::once_flag once;
    std::call_once(once, [] {
        for (const auto &[name, kernel] : kernels()) trace("define " + name);
    });
    if (!kernels().contains(name)) return CUDA_ERROR_NOT_FOUND;
    return give(function, new Function{&object<Gpu>(module), name, kernels().at(name)});
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
                        unsigned threads_z, unsigned shared_bytes, CUstream stream, void **arguments, void **) {
    const auto &[gpu, name, kernel] = object<Function>(function);
    if (gpu != current_gpu) return CUDA_ERROR_INVALID_HANDLE;
    const bool grid_fits = x > 0 && y > 0 && z > 0 && y <= 65535 && z <= 65535;
    const bool block_fits = threads > 0 && threads <= kernel.threads_max && threads_y == 1 && threads_z == 1;
    if (!grid_fits || !block_fits || shared_bytes > 0) return CUDA_ERROR_INVALID_VALUE;
    trace("launch " + name);
    return stream_of(stream).submit([=, thread = kernel.bind(arguments)] { run_grid({x, y, z}, threads, thread); });
}

// Graphs.

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    // In the global mode, another thread's allocation would end the capture.
    if (is_capturing || mode == CU_STREAM_CAPTURE_MODE_GLOBAL) return CUDA_ERROR_ILLEGAL_STATE;
    trace("capture");
    stream_of(stream).recording.emplace();
    return give(&is_capturing, true);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    if (!std::exchange(is_capturing, false)) return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    static std::atomic<long> to_spoil = std::atol(std::getenv("EMULATOR_SPOIL") ?: "0");
    const Graph recorded = *std::exchange(stream_of(stream).recording, std::nullopt);
    return to_spoil-- > 0 ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : give(graph, new Graph(recorded));
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph graph, unsigned long long) {
    return give(instance, new Graph(object<Graph>(graph)));
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
    trace("replay");
    return stream_of(stream).submit([tasks = object<Graph>(instance)] {
        for (const Task &task : tasks) task();
    });
}

CUresult cuGraphDestroy(CUgraph graph) { return destroy<Graph>(graph); }
CUresult cuGraphExecDestroy(CUgraphExec instance) { return destroy<Graph>(instance); }
