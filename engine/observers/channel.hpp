#pragma once

#include <string>

#include <kiln/events.hpp>

namespace kiln {

/// The descriptor on which a worker finds the pipe to its supervisor.
inline constexpr int channel_descriptor = 3;

/// The worker's end: sends each event to the supervisor.
class ChannelWriter final : public Observer {
 public:
  void notify(const Event& event) override;
};

/// The supervisor's end: turns bytes back into events, in whatever pieces they arrive.
class ChannelReader {
 public:
  void feed(std::string_view bytes, Observer& observer);

 private:
  std::string pending_;
};

}  // namespace kiln
