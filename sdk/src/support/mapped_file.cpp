#include <algorithm>
#include <bit>
#include <chrono>
#include <format>
#include <span>
#include <utility>
#include <vector>

#include <sys/mman.h>
#include <sys/stat.h>

#include <kiln/support/mapped_file.hpp>

#include "descriptor.hpp"
#include "remote.hpp"

namespace kiln {

Bytes Bytes::slice(std::size_t offset, std::size_t size) const {
  if (offset > view.size() || size > view.size() - offset) throw Error("it refers to data beyond its end");
  return {view.substr(offset, size), owner};
}

Bytes Bytes::owning(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {*owner, owner};
}

std::filesystem::path file_within(const std::filesystem::path& folder, const std::string& name) {
  const auto relative = std::filesystem::path(name).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..")
    throw Error("it names the file `" + name + "`, which is outside its folder");
  return folder / relative;
}

std::string change_stamp(const std::filesystem::path& path) {
  if (const auto address = Address::of(path))
    return Remote::instance().present_object_at(*address).value_or(Store::Object()).identity;
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return {};
  return std::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

double age_of(const std::filesystem::path& path) {
  const auto written = places::written(path);
  if (!written) throw file_error("read", path, ENOENT);
  return std::chrono::duration<double>(std::chrono::system_clock::now() - *written).count();
}

void release_pages(std::string_view bytes) {
  // The kernel's table has a word for each page. A mapped page that was written to is no longer its file's.
  constexpr std::uint64_t is_present = 1ULL << 63U;
  constexpr std::uint64_t is_swapped = 1ULL << 62U;
  constexpr std::uint64_t is_of_file = 1ULL << 61U;
  static const int table = ::open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  static const auto page = static_cast<std::uintptr_t>(::getpagesize());
  if (bytes.size() < 16 * page) return;

  const auto start = std::bit_cast<std::uintptr_t>(bytes.data());
  const auto first = start / page;
  std::vector<std::uint64_t> states((start + bytes.size() - 1) / page + 1 - first);
  const auto size = std::span(states).size_bytes();
  if (std::cmp_not_equal(::pread(table, states.data(), size, static_cast<off_t>(first * sizeof states[0])), size))
    return;
  const auto is_own = [](std::uint64_t state) { return (state & (is_present | is_swapped)) && !(state & is_of_file); };
  const auto is_mapped = [](std::uint64_t state) { return (state & is_of_file) != 0; };
  if (std::ranges::any_of(states, is_mapped) && std::ranges::none_of(states, is_own))
    ::madvise(std::bit_cast<void*>(first * page), states.size() * page, MADV_DONTNEED);
}

Bytes map_file(const std::filesystem::path& path) {
  if (const auto address = Address::of(path)) return Remote::instance().map(*address);
  const Descriptor file(path);
  struct stat status{};
  if (::fstat(file.number(), &status) != 0) throw file_error("read", path);
  if (!S_ISREG(status.st_mode)) throw Error(display(path) + " is not a regular file");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};
  void* address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.number(), 0);
  if (address == MAP_FAILED) throw file_error("map", path);
  return {{static_cast<const char*>(address), size},
          std::shared_ptr<void>(address, [size](void* start) { ::munmap(start, size); })};
}

}  // namespace kiln
