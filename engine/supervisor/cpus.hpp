#pragma once

namespace kiln {

/// The CPUs that this process may use: those of its affinity mask, or fewer under a cgroup's quota.
int usable_cpus();

}  // namespace kiln
