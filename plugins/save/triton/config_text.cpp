#include "config_text.hpp"

#include <format>
#include <memory>

#include <google/protobuf/compiler/parser.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include <kiln/support/error.hpp>

namespace kiln::save::triton {
namespace {

namespace protobuf = google::protobuf;
using protobuf::io::Tokenizer;

/// The text format goes by names alone. The numbers give only the order in which fields are printed.
constexpr std::string_view schema = R"(
  syntax = "proto2";
  enum Type {
    TYPE_INVALID = 0; TYPE_BOOL = 1; TYPE_UINT8 = 2; TYPE_UINT16 = 3; TYPE_UINT32 = 4; TYPE_UINT64 = 5; TYPE_INT8 = 6;
    TYPE_INT16 = 7; TYPE_INT32 = 8; TYPE_INT64 = 9; TYPE_FP16 = 10; TYPE_FP32 = 11; TYPE_FP64 = 12; TYPE_STRING = 13;
    TYPE_BF16 = 14;
  }
  message Reshape { repeated int32 shape = 1; }
  message Port {
    optional string name = 1;
    optional Type data_type = 2;
    repeated int32 dims = 3;
    optional Reshape reshape = 4;
    optional string label_filename = 5;
    optional bool allow_ragged_batch = 6;
  }
  message Supplied { optional string name = 1; optional string input_name = 2; repeated string target_name = 3; }
  message Batching {
    repeated Supplied control_input = 1;
    repeated Supplied state = 2;
    repeated int32 preferred_batch_size = 3;
  }
  message Versions { repeated int32 versions = 1; optional int32 num_versions = 2; }
  message Policy { optional Versions specific = 1; optional Versions latest = 2; optional Versions all = 3; }
  message Config {
    optional string name = 1;
    optional string platform = 2;
    optional string backend = 3;
    optional string default_model_filename = 4;
    optional int32 max_batch_size = 5;
    repeated Port input = 6;
    repeated Port output = 7;
    optional Batching dynamic_batching = 8;
    optional Batching sequence_batching = 9;
    repeated Supplied batch_input = 10;
    optional Policy version_policy = 11;
  })";

class FirstMistake final : public protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, protobuf::io::ColumnNumber /*column*/, absl::string_view message) override {
    if (text_.empty()) text_ = std::format("line {}: {}", line + 1, std::string(message));
  }
  void throw_if_any() const {
    if (!text_.empty()) throw Error(text_);
  }

 private:
  std::string text_;
};

std::unique_ptr<protobuf::Message> new_config() {
  static protobuf::DescriptorPool pool;
  static protobuf::DynamicMessageFactory factory;
  static const protobuf::Descriptor* const type = [] {
    protobuf::io::ArrayInputStream stream(schema.data(), static_cast<int>(schema.size()));
    FirstMistake mistake;
    Tokenizer tokens(&stream, &mistake);
    protobuf::FileDescriptorProto file;
    file.set_name("config.proto");
    protobuf::compiler::Parser().Parse(&tokens, &file);
    return pool.BuildFile(file)->FindMessageTypeByName("Config");
  }();
  return std::unique_ptr<protobuf::Message>(factory.GetPrototype(type)->New());
}

/// A list of messages needs no colon, but protobuf can pass over that of an unknown field only if it has one.
std::string with_colons(std::string_view text, FirstMistake& mistake) {
  protobuf::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  Tokenizer tokens(&stream, &mistake);
  tokens.set_comment_style(Tokenizer::SH_COMMENT_STYLE);
  tokens.set_allow_f_after_float(true);
  std::string joined;
  for (int line = 0; tokens.Next(); line = tokens.current().line) {
    const bool opens_list = tokens.current().text == "[" && tokens.previous().type == Tokenizer::TYPE_IDENTIFIER;
    joined += std::string(tokens.current().line - line, '\n') + (opens_list ? ":" : " ") + tokens.current().text;
  }
  return joined;
}

}  // namespace

Json parse_config(std::string_view text) {
  if (text.size() > limits::pipeline_bytes) throw Error("it is too large to be a config");
  FirstMistake mistake;
  protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(static_cast<int>(limits::nesting));
  parser.RecordErrorsTo(&mistake);
  const auto config = new_config();
  const bool is_parsed = parser.ParseFromString(with_colons(text, mistake), config.get());
  mistake.throw_if_any();

  std::string json;
  protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  if (!is_parsed || !protobuf::util::MessageToJsonString(*config, &json, options).ok())
    throw Error("it is not valid UTF-8");
  return parse_json(json);
}

std::string config_text(const Json& config) {
  const auto message = new_config();
  protobuf::TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  if (!protobuf::util::JsonStringToMessage(dump(config), message.get()).ok() || !printer.PrintToString(*message, &text))
    throw Error("a size of the model is too large for a config of Triton");
  return text;
}

}  // namespace kiln::save::triton
