#include "triton/edited_config.hpp"

#include <algorithm>
#include <charconv>
#include <format>
#include <numeric>
#include <set>

namespace kiln::save::triton {
namespace {

using Sizes = std::vector<std::int64_t>;

/// Each dynamic size counts as -1.
double elements_in(const Sizes& shape) { return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies()); }

/// What an entry must say of a tensor.
std::string spelling_of(const Tensor& tensor, bool is_batched) {
  const Sizes dims(tensor.shape.begin() + (is_batched && !tensor.shape.empty() ? 1 : 0), tensor.shape.end());
  if (!dims.empty()) return "dims: " + format_shape(dims);
  return is_batched ? "dims: [1] reshape { shape: [] }" : "dims: [1]";
}

/// The 1 of "INPUT__1".
std::optional<std::size_t> position_in(const Json& entry) {
  const std::string name = entry.value("name", "");
  const auto mark = name.find("__");
  std::size_t position = 0;
  if (mark == std::string::npos) return std::nullopt;
  const auto [end, error] = std::from_chars(name.data() + mark + 2, name.data() + name.size(), position);
  return error == std::errc() && *end == '\0' ? std::optional(position) : std::nullopt;
}

/// A config may be stricter than the model about an input. It must say of an output what the file says.
bool fits(Sizes dims, const Tensor& tensor, bool is_batched, bool is_exact) {
  if (tensor.shape.empty()) return !is_batched && std::ranges::count(dims, 1) == std::ssize(dims);
  if (is_batched) dims.insert(dims.begin(), any_size);
  return std::ranges::equal(dims, tensor.shape, [&](std::int64_t listed, std::int64_t own) {
    return listed == own || (own == any_size && !is_exact);
  });
}

/// The inputs that Triton's batchers make themselves.
std::set<std::string> supplied_inputs(const Json& config) {
  std::set<std::string> names;
  const auto batching = config.value("sequence_batching", Json::object());
  for (const auto& entry : batching.value("control_input", Json::array())) names.insert(entry.value("name", ""));
  for (const auto& entry : batching.value("state", Json::array())) names.insert(entry.value("input_name", ""));
  for (const auto& entry : config.value("batch_input", Json::array()))
    names.merge(entry.value("target_name", std::set<std::string>()));
  return names;
}

class Audit {
 public:
  Audit(const Json& config, const Interface& interface) : config_(config), interface_(interface) {}

  Names objections(const std::filesystem::path& path) {
    const std::string usual_file = interface_.is_onnx ? "model.onnx" : "model.pt";
    expect("name", {std::filesystem::weakly_canonical(path.parent_path()).filename()});
    expect("platform", {interface_.is_onnx ? "onnxruntime_onnx" : "pytorch_libtorch"});
    expect("backend", interface_.is_onnx ? Names{"onnxruntime", "openvino"} : Names{"pytorch"});
    if (const auto file = config_.value("default_model_filename", usual_file); file != path.filename())
      found_.push_back(std::format("it loads `{}`, and the file is `{}`", file, path.filename().string()));
    if (batch_ > 0 && !interface_.takes_batch(batch_))
      found_.push_back(
          std::format("`max_batch_size` is {}, but so many requests cannot be joined along the first axis", batch_));
    const auto preferred = config_.value(Json::json_pointer("/dynamic_batching/preferred_batch_size"), Sizes());
    if (batch_ < 0 ||
        std::ranges::any_of(preferred, [&](std::int64_t size) { return size > batch_ && !is_completed_; }))
      found_.emplace_back("`max_batch_size` is below 0, or below a `preferred_batch_size`");
    check_side("input", /*is_input=*/true);
    check_side("output", /*is_input=*/false);
    return found_;
  }

 private:
  void expect(const char* field, const Names& allowed) {
    const std::string given = config_.value(field, "");
    if (!given.empty() && std::ranges::count(allowed, given) == 0)
      found_.push_back(std::format("`{}` is `{}`, and must be `{}`", field, given, allowed.front()));
  }

  void check_side(const char* side, bool is_input) {
    const auto entries = config_.value(side, Json::array());
    if (entries.empty() && !is_completed_) found_.push_back(std::format("it lists no {}", side));
    auto listed = supplied_inputs(config_);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const auto subject = std::format("the {} `{}`", side, entries[i].value("name", ""));
      const Tensor* tensor = tensor_named_by(entries, i, interface_, is_input);
      if (!tensor) {
        found_.push_back(subject + " is none of the model's");
        continue;
      }
      if (!listed.insert(tensor->name).second && is_input) found_.push_back(subject + " is given twice");
      check_entry(entries[i], *tensor, subject, is_input);
    }
    if (!is_input || entries.empty() || is_completed_) return;
    for (const auto& input : interface_.inputs) {
      if (!listed.contains(input.name)) found_.push_back(std::format("it lacks the input `{}`", input.name));
    }
  }

  void check_entry(const Json& entry, const Tensor& tensor, const std::string& subject, bool is_input) {
    if (const auto type = entry.value("data_type", is_completed_ ? tensor.type : "of no type"); type != tensor.type)
      found_.push_back(std::format("{} is {}, and the model's is {}", subject, type, tensor.type));
    if (entry.value("allow_ragged_batch", false) || (is_completed_ && !entry.contains("dims"))) return;
    if (entry.contains("reshape") &&
        elements_in(entry["reshape"].value("shape", Sizes())) != elements_in(entry.value("dims", Sizes())))
      found_.push_back(subject + " has a `reshape` to another number of elements");
    const auto dims =
        entry.contains("reshape") ? entry["reshape"].value("shape", Sizes()) : entry.value("dims", Sizes());
    const bool is_exact = !is_input && interface_.is_onnx;
    if (fits(dims, tensor, batch_ > 0, is_exact) || (is_completed_ && fits(dims, tensor, true, is_exact))) return;
    found_.push_back(std::format("{} has the shape {}, and the model needs `{}`{}", subject, format_shape(dims),
                                 spelling_of(tensor, batch_ > 0), batch_ > 0 ? ", as the batch is implied" : ""));
  }

  const Json& config_;
  const Interface& interface_;
  std::int64_t batch_ = config_.value("max_batch_size", 0);
  /// Triton reads from an ONNX file what such a config leaves out.
  bool is_completed_ = interface_.is_onnx && !(config_.contains("input") && config_.contains("output"));
  Names found_;
};

}  // namespace

const Tensor* tensor_named_by(const Json& entries, std::size_t index, const Interface& interface, bool is_input) {
  const auto& tensors = is_input ? interface.inputs : interface.outputs;
  const auto by_name = [&](const Json& entry) {
    const auto found = std::ranges::find(tensors, entry.value("name", ""), &Tensor::name);
    return found == tensors.end() ? nullptr : &*found;
  };
  if (interface.is_onnx || (is_input && (interface.takes_dictionary || std::ranges::all_of(entries, by_name))))
    return by_name(entries[index]);
  // The PyTorch backend goes by the positions in the names if all have one, and otherwise by their order.
  const bool has_positions =
      std::ranges::all_of(entries, [](const Json& entry) { return position_in(entry).has_value(); });
  const auto position = has_positions ? position_in(entries[index]).value_or(0) : index;
  return position < tensors.size() ? &tensors[position] : nullptr;
}

Names objections_to(const Json& config, const Interface& interface, const std::filesystem::path& path) {
  return Audit(config, interface).objections(path);
}

}  // namespace kiln::save::triton
