#include "emit/wire.hpp"

#include <limits>
#include <utility>

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <kiln/support/error.hpp>

namespace kiln::onnx {

SplitMessage::SplitMessage(std::string_view message, int field) {
  using google::protobuf::internal::WireFormatLite;
  if (std::cmp_greater(message.size(), std::numeric_limits<int>::max())) throw Error("it is too large for protobuf");
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(message.data()),
                                                static_cast<int>(message.size()));
  for (int start = 0; std::cmp_less(start, message.size()); start = stream.CurrentPosition()) {
    const auto tag = stream.ReadTag();
    const bool is_wanted = tag == WireFormatLite::MakeTag(field, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
    int size = 0;
    if (is_wanted ? !stream.ReadVarintSizeAsInt(&size) || !stream.Skip(size) : !WireFormatLite::SkipField(&stream, tag))
      throw Error("it is no message of protobuf");
    if (is_wanted) {
      contents.push_back(message.substr(stream.CurrentPosition() - size, size));
    } else {
      rest += message.substr(start, stream.CurrentPosition() - start);
    }
  }
}

}  // namespace kiln::onnx
