#include "supervisor/cpus.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <thread>

#include <sched.h>

namespace kiln {
namespace {

/// The CPUs' worth of time that one cgroup grants, in version 2 or 1. Infinite if it sets no limit.
double quota_in(const std::filesystem::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

}  // namespace

int usable_cpus() {
  cpu_set_t allowed{};
  double cpus =
      ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : std::thread::hardware_concurrency();
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string id, controllers, own; std::getline(memberships, id, ':') &&
                                         std::getline(memberships, controllers, ':') &&
                                         std::getline(memberships, own);) {
    // Any ancestor may limit it, and in a container only the innermost is there, as the root.
    auto group = std::filesystem::path("/sys/fs/cgroup") / controllers;
    for (const auto& part : std::filesystem::path(own)) cpus = std::min(cpus, quota_in(group /= part.relative_path()));
  }
  return std::max(1, static_cast<int>(std::ceil(cpus)));
}

}  // namespace kiln
