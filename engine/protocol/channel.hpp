#pragma once

#include <optional>
#include <string>

#include <kiln/support/json.hpp>

namespace kiln {

/// The descriptor on which a worker finds the socket to its supervisor.
inline constexpr int channel_descriptor = 3;

/// One end of a socket that carries whole messages.
class Channel {
 public:
  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  ~Channel();
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  int descriptor() const { return descriptor_; }

  /// False if the other end is gone.
  bool send(const Json& message) const;
  /// Waits for more bytes. False once the other end is gone.
  bool fill();
  /// The next message that has arrived whole.
  std::optional<Json> take();

 private:
  int descriptor_;
  std::string pending_;
};

}  // namespace kiln
