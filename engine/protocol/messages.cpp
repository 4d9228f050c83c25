#include "protocol/messages.hpp"

namespace kiln {
namespace event {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Message, level, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Progress, task, done, total)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Metric, name, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StageFinished, seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SourceOpened, path, stamp)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SourceRead, path, hash)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SourceAbsent, path)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StagingOpened, path)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Listing, after, lines)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failed, status, text)

}  // namespace event

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Setting, kind, scalar, members, key, key_span, span, is_from_command_line, concealed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Pick, folder, pattern, is_by_time, chosen)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Job, pipeline, targets, document, diagnostics, newest, picks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Order, kind, job, threads, record_path, fingerprint, hashes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reply, plan, sources, outputs)

namespace {

template <std::size_t Index = 0>
Event decode_event(std::size_t index, const Json& fields) {
  if constexpr (Index + 1 < std::variant_size_v<Event>) {
    if (index != Index) return decode_event<Index + 1>(index, fields);
  }
  return fields.get<std::variant_alternative_t<Index, Event>>();
}

}  // namespace

Json encode(const Order& order) { return order; }

Json encode(const Answer& answer) {
  if (const auto* reply = std::get_if<Reply>(&answer)) return *reply;
  const auto& event = std::get<Event>(answer);
  return Json::array({event.index(), std::visit([](const auto& fields) { return Json(fields); }, event)});
}

Order decode_order(const Json& message) { return message.get<Order>(); }

Answer decode_answer(const Json& message) {
  if (message.is_object()) return message.get<Reply>();
  return decode_event(message.at(0), message.at(1));
}

}  // namespace kiln
