#include "protocol/channel.hpp"

#include <array>
#include <cstring>

#include <sys/socket.h>
#include <unistd.h>

namespace kiln {

Channel::~Channel() { ::close(descriptor_); }

// A message is its length and then CBOR, which unlike JSON carries any path and any number unchanged.
bool Channel::send(const Json& message) const {
  std::string bytes(sizeof(std::size_t), '\0');
  Json::to_cbor(message, bytes);
  const std::size_t size = bytes.size() - sizeof size;
  std::memcpy(bytes.data(), &size, sizeof size);
  for (std::string_view rest = bytes; !rest.empty();) {
    const auto sent = ::send(descriptor_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  return true;
}

bool Channel::fill() {
  std::array<char, 65536> buffer{};
  const auto size = ::read(descriptor_, buffer.data(), buffer.size());
  if (size > 0) pending_.append(buffer.data(), size);
  return size > 0 || (size < 0 && errno == EINTR);
}

std::optional<Json> Channel::take() {
  std::size_t size = 0;
  if (pending_.size() < sizeof size) return std::nullopt;
  std::memcpy(&size, pending_.data(), sizeof size);
  if (pending_.size() - sizeof size < size) return std::nullopt;
  auto message = Json::from_cbor(pending_.substr(sizeof size, size));
  pending_.erase(0, sizeof size + size);
  return message;
}

}  // namespace kiln
