// Measurements for a host with a GPU. Each prints a line as soon as it has one, so that a run that
// is cut short still tells what it has found, and throws if a result is wrong.
#pragma once

#include <string>

#include "client/replay/workload.h"
#include "kernels/cuda/device.h"

namespace gcoffload::bench {

// What pinning costs and what the link carries, by each way that the engine has of using it.
void MeasureLink(cuda::Device& device, uint64_t bytes);

// Whole pauses through the daemon at `program`: on the CPU with each number of threads, on the GPU,
// and with the choice left to it.
void CompareEngines(const replay::Workload& workload, const std::string& program);
// The same on the GPU, with one setting of its tuning changed at a time.
void SweepTuning(const replay::Workload& workload, const std::string& program);

// A program that takes turns as live_runtime.h describes, with the daemon and the command line in
// the folder `bin`: on the GPU with each mark checked, and on the GPU beside the CPU engine.
void VerifyRuntime(const std::string& bin, const std::vector<std::string>& command);
void CompareEnginesOnRuntime(const std::string& bin, const std::vector<std::string>& command);

}  // namespace gcoffload::bench
