// libFuzzer's way into each parser, which `--parser=NAME` chooses. A parser may refuse its input, and nothing worse.
#include <cstdlib>
#include <map>
#include <span>

#include <ATen/ATen.h>
#include <caffe2/serialize/inline_container.h>

#include <kiln/files/distributed.hpp>

#include "adapter/config.hpp"
#include "document/jobs.hpp"
#include "emit/wire.hpp"
#include "files/readers.hpp"
#include "json_mutator.hpp"
#include "pt2/exported.hpp"
#include "pt2/reasoning.hpp"
#include "triton/config_text.hpp"

namespace kiln::fuzz {
namespace {

/// LibTorch is not instrumented, so both ends of each tensor are read here.
void touch(const Datum& datum) {
  for (const auto& [name, tensor] : tensors_in(datum)) {
    const std::span bytes(static_cast<const volatile char*>(tensor.storage().data()), tensor.storage().nbytes());
    if (!bytes.empty()) std::ignore = bytes.front() + bytes.back();
  }
}

/// Puts input that lives in an archive behind valid checksums.
Bytes zipped(const std::map<std::string, std::string>& entries) {
  std::string file;
  caffe2::serialize::PyTorchStreamWriter zip([&](const void* data, std::size_t size) {
    file.append(static_cast<const char*>(data), size);
    return size;
  });
  for (const auto& [name, content] : entries) zip.writeRecord(name, content.data(), content.size());
  zip.writeEndOfFile();
  return Bytes::owning(std::move(file));
}

void any_file(std::string_view input) { touch(read_data(Bytes{input})); }

void pickle_with_storages(std::string_view input) {
  std::map<std::string, std::string> entries{{"data.pkl", std::string(input)}};
  for (int key = 0; key < 8; ++key) entries["data/" + std::to_string(key)].resize(96);
  touch(read_data(zipped(entries)));
}

void legacy_stream(std::string_view input) {
  Allowance allowance(input.size());
  touch(read_legacy({input}, allowance));
}

void safetensors_file(std::string_view input) {
  touch(read_safetensors({input}));
  read_safetensors_metadata({input});
}

void npy_file(std::string_view input) { touch(read_npy({input})); }

/// The input is a list of an archive's descriptions. Its storages are zeros.
void exported_program(std::string_view input) {
  const auto parts = parse_json(input);
  std::map<std::string, std::string> entries{{"archive_format", "pt2"},
                                             {"models/model.json", dump(parts.at(0))},
                                             {"data/weights/model_weights_config.json", dump(parts.at(1))},
                                             {"data/constants/model_constants_config.json", dump(parts.at(2))}};
  for (const auto* stem : {"data/weights/weight_", "data/constants/tensor_"}) {
    for (int key = 0; key < 8; ++key) entries[stem + std::to_string(key)].resize(96);
  }
  const auto architecture = load_pt2(zipped(entries));
  architecture->weights();
  for (const auto& layer : architecture->layers()) {
    architecture->recorded_inputs(layer.name, "forward");
    architecture->method(layer.name, "forward");
  }
}

void size_expression(std::string_view input) {
  const auto size = pt2::affine_size({{"as_expr", {{"expr_str", input}}}});
  if (size && size->scale == 0) std::abort();  // Its users divide by it.
  pt2::left_to_check(pt2::parse_formula(std::string(input)), {{"s0", {.least = 2}}, {"s1", {.least = 2}}});
}

/// The pipeline, and after each zero byte a `--set`.
void pipeline_file(std::string_view input) {
  const auto has = [&](std::string_view text) { return input.find(text) != std::string_view::npos; };
  // A pattern stays in the working folder, which is the fuzzer's own.
  if (has("glob") && (has("\"/") || has("'/") || has("=/") || has("..") || has("\\") || has("env."))) return;
  const auto parts = split(input, '\0');
  if (parts.empty()) return;
  for (auto& job : parse_jobs(parts.front(), {"pipeline.toml", {parts.begin() + 1, parts.end()}})) {
    job.label();
    job.diagnostics.throw_if_any();
  }
}

/// The input is an index, and after the mark the file of the only rank.
void distributed_folder(std::string_view input) {
  constexpr std::string_view mark = "<rank>";
  const auto end = std::min(input.find(mark), input.size());
  const auto open = [&](const std::filesystem::path& path) {
    return Bytes{path.filename() == ".metadata" ? input.substr(0, end)
                                                : input.substr(std::min(end + mark.size(), input.size()))};
  };
  DistributedCheckpoint checkpoint("run/.metadata", FileOpener(open));
  checkpoint.read(checkpoint.outline());
  touch(checkpoint.what_was_read());
}

void adapter_config(std::string_view input) {
  const auto config = load_checkpoint::parse_adapter_config(input, "adapter_config.json");
  config.scale_of("model.layers.0.self_attn.q_proj");
  config.is_copied("model.classifier.weight");
}

void triton_config(std::string_view input) { save::triton::config_text(save::triton::parse_config(input)); }

void onnx_fields(std::string_view input) {
  for (const auto& graph : onnx::SplitMessage(input, 7).contents) {
    for (const auto& tensor : onnx::SplitMessage(graph, 5).contents) text_hash(tensor);
  }
}

using Parser = void (*)(std::string_view);

Parser& chosen_parser() {
  static Parser parser = nullptr;
  return parser;
}

}  // namespace
}  // namespace kiln::fuzz

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  using namespace kiln::fuzz;
  const std::map<std::string, Parser> parsers{
      {"pickle", pickle_with_storages},  {"legacy", legacy_stream},   {"zip", any_file},
      {"safetensors", safetensors_file}, {"npy", npy_file},           {"pt2", exported_program},
      {"sizes", size_expression},        {"pipeline", pipeline_file}, {"distributed", distributed_folder},
      {"adapter", adapter_config},       {"triton", triton_config},   {"onnx", onnx_fields}};
  constexpr std::string_view flag = "--parser=";
  for (const std::string argument : std::span(*arguments, *count)) {
    if (argument.starts_with(flag)) chosen_parser() = parsers.at(argument.substr(flag.size()));
  }
  if (!chosen_parser()) throw kiln::Error("no parser is chosen", "add --parser=NAME");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    kiln::fuzz::chosen_parser()({reinterpret_cast<const char*>(data), size});
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::length_error&) {
    throw;
  } catch (const std::exception& refusal) {
    kiln::explain(refusal);
  }
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  if (kiln::fuzz::chosen_parser() != kiln::fuzz::exported_program) return LLVMFuzzerMutate(data, size, most);
  auto* text = reinterpret_cast<char*>(data);
  const auto mutated = kiln::fuzz::mutated_json({text, size}, seed);
  return mutated.size() <= most ? mutated.copy(text, most) : size;
}
// NOLINTEND(readability-identifier-naming)
