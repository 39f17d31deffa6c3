// The kernels, by the names that the host asks for.
#pragma once

#include <functional>
#include <map>
#include <string>

struct Kernel {
    unsigned threads_max;
    // Copies the arguments, as a launch does, and gives one thread's work.
    std::function<std::function<void()>(void **arguments)> bind;
};

const std::map<std::string, Kernel> &kernels();
