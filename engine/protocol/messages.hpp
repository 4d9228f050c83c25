#pragma once

// The supervisor sends a worker one order at a time. The worker answers with events, and then a reply.

#include <cstdint>
#include <optional>
#include <variant>

#include <kiln/stage/events.hpp>

#include "document/jobs.hpp"
#include "document/known_hashes.hpp"
#include "state/record.hpp"

namespace kiln {

struct Order {
  /// A command that needs no pipeline is on the worker's own command line.
  enum class Kind : std::uint8_t { Command, Check, Run };

  Kind kind{};
  Job job;
  int threads = 0;
  std::string record_path;  ///< Where a success is noted. Empty for nowhere.
  Fingerprint fingerprint;
  KnownHashes hashes;
};

struct Reply {
  std::string plan;  ///< As `kiln check` prints it.
  Names sources;
  Names outputs;
};

using Answer = std::variant<Event, Reply>;

Json encode(const Order& order);
Json encode(const Answer& answer);
Order decode_order(const Json& message);
Answer decode_answer(const Json& message);

}  // namespace kiln
