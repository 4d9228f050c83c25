#include "observers/channel.hpp"

#include <cstdio>
#include <cstring>
#include <utility>

#include <kiln/json.hpp>

namespace kiln {
namespace event {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Message, level, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Progress, task, done, total)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StageStarted, use, target)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Metric, name, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StageFinished, seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SourceRead, path, hash)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StagingOpened, path)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ArtifactPublished, path, format, bytes, sha256, verified, verified_on, measures)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failed, status, text)

}  // namespace event

namespace {

template <std::size_t Index = 0>
Event decode(std::size_t index, const Json& fields) {
  if constexpr (Index + 1 < std::variant_size_v<Event>) {
    if (index != Index) return decode<Index + 1>(index, fields);
  }
  return fields.get<std::variant_alternative_t<Index, Event>>();
}

}  // namespace

// A message is its length and then CBOR, which unlike JSON carries any path and any number unchanged.
void ChannelWriter::notify(const Event& event) {
  static std::FILE* const pipe = ::fdopen(channel_descriptor, "w");
  const auto bytes =
      Json::to_cbor(Json::array({event.index(), std::visit([](const auto& fields) { return Json(fields); }, event)}));
  const std::size_t size = bytes.size();
  const bool is_sent =
      pipe && std::fwrite(&size, sizeof size, 1, pipe) == 1 && std::fwrite(bytes.data(), size, 1, pipe) == 1;
  if (!is_sent || std::fflush(pipe) != 0)
    throw Error("the worker has no supervisor to report to", "start it through `kiln`");
}

void ChannelReader::feed(std::string_view bytes, Observer& observer) {
  pending_ += bytes;
  for (std::size_t size = 0; pending_.size() >= sizeof size; pending_.erase(0, sizeof size + size)) {
    std::memcpy(&size, pending_.data(), sizeof size);
    if (pending_.size() - sizeof size < size) return;
    const auto message = Json::from_cbor(pending_.substr(sizeof size, size));
    observer.notify(decode(message.at(0), message.at(1)));
  }
}

}  // namespace kiln
