#include "scratch_copy.hpp"

#include <cstdio>
#include <format>
#include <memory>

#include <kiln/staging.hpp>
#include <kiln/support/error.hpp>

namespace kiln {

std::optional<Bytes> scratch_copy(std::string_view bytes) {
  constexpr std::size_t piece = std::size_t{16} << 20U;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> scratch(std::tmpfile(), std::fclose);
  if (!scratch) return std::nullopt;
  const auto path = std::format("/proc/self/fd/{}", ::fileno(scratch.get()));
  try {
    OutputFile file(path);
    for (std::size_t start = 0; start < bytes.size(); start += piece) file.write(bytes.substr(start, piece));
    file.close();
    return map_file(path);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace kiln
