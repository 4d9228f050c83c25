#pragma once

// Bounds far above real use, which keep a damaged file from taking all memory or time. docs/security.md lists them.

#include <cstddef>
#include <cstdint>
#include <string>

#include <kiln/support/error.hpp>

namespace kiln::limits {

inline constexpr std::size_t nesting = 200;
inline constexpr std::size_t dimensions = 64;
inline constexpr std::size_t name_bytes = 4096;
inline constexpr std::size_t pickle_instructions = 1U << 24U;
inline constexpr std::size_t zip_entries = 1'000'000;
inline constexpr std::size_t weight_sets = 1000;
inline constexpr std::int64_t generated_elements = 1U << 28U;

/// What may be decompressed or copied out of a file.
constexpr std::uint64_t expanded_bytes(std::uint64_t file_bytes) { return (1U << 30U) + 64 * file_bytes; }

inline constexpr std::size_t pipeline_bytes = 16U << 20U;
inline constexpr std::size_t pipeline_nesting = 64;
inline constexpr std::size_t string_bytes = 1U << 20U;
inline constexpr std::size_t substituted_bytes = 64U << 20U;
inline constexpr std::size_t jobs = 10'000;
inline constexpr std::size_t sweep_bytes = 1U << 30U;
inline constexpr std::size_t mistakes = 1000;

/// The error for a file that is past a limit. `how` is such as "it has more than 8 entries".
inline Error exceeded(const std::string& how) {
  return Error(how + ", which is past kiln's limit",
               "the file is probably damaged, so copy or save it again; docs/security.md lists the limits");
}

}  // namespace kiln::limits
