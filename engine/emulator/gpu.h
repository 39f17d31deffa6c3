// The emulated GPUs and their streams.
//
// Work is queued, and runs only when the host waits for it. So whatever the host reads or reuses too early is wrong
// every time. These variables set up a run:
//
//   EMULATOR_GPUS    each GPU's compute capability and MiB, as in "9.0:2048,7.5:1024"
//   EMULATOR_FAULT   "1:500" makes GPU 1 fail for good at the 500th piece of work that it runs
//   EMULATOR_SPOIL   "2" makes the first two captures fail, as another thread can
//   EMULATOR_TRACE   a file that gets a line for each allocation, launch, plan, graph and wait
#pragma once

#include <atomic>
#include <cuda.h>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

using Task = std::function<void()>;

struct Gpu {
    int major, minor;
    size_t bytes;
    // The pieces of work that it will still run, counting the one that fails.
    std::atomic<long> lifetime = -1;

    // CUDA_SUCCESS until it has failed.
    CUresult health() const { return lifetime == 0 ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS; }
    size_t free_bytes();
    // The memory ends where a page that cannot be touched begins. Null if there is no room.
    char *allocate(size_t bytes);
    void release(char *start);
    bool holds(const void *start, size_t bytes);

  private:
    std::mutex mutex;
    std::map<const char *, size_t> allocations;
};

class Stream : public std::enable_shared_from_this<Stream> {
  public:
    explicit Stream(Gpu &gpu) : gpu(gpu) {}

    Gpu &gpu;
    // What has been submitted since capture began, while it lasts.
    std::optional<std::vector<Task>> recording;

    // Fails unless this thread's context is the stream's.
    CUresult submit(Task task);
    // Names all that has been submitted so far.
    size_t mark();
    bool has_passed(size_t mark);
    CUresult run_until(size_t mark);

  private:
    std::mutex mutex;
    std::deque<Task> queued;
    size_t done = 0;
};

std::deque<Gpu> &gpus();

// The context of this thread.
extern thread_local Gpu *current_gpu;
// Whether this thread is capturing a stream. It may then neither allocate nor wait.
extern thread_local bool is_capturing;

inline Stream &stream_of(CUstream handle) { return **reinterpret_cast<std::shared_ptr<Stream> *>(handle); }

void trace(const std::string &event);
