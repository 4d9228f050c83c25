#include "triton/repository.hpp"

#include <algorithm>
#include <format>

#include "ledger.hpp"
#include "triton/config_text.hpp"
#include "triton/edited_config.hpp"

namespace kiln::save::triton {
namespace {

namespace fs = std::filesystem;

constexpr auto config_name = "config.pbtxt";
constexpr auto labels_name = "labels.txt";
constexpr auto heading = "# Written by kiln for each version. Once you edit this file, kiln only checks it.\n";

/// Each has a line to itself.
Names labels_of(const Context& context) {
  const auto* conventions = context.find(model_conventions);
  auto labels = conventions ? conventions->labels : Names();
  for (auto& label : labels)
    std::ranges::replace_if(label, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
  return labels;
}

/// Triton numbers the values of one request's output, and gives each the label of its number.
std::int64_t classes_of(const Tensor& output) {
  const bool is_row = output.shape.size() == 1 || (output.shape.size() == 2 && output.shape.front() <= 1);
  return is_row && output.type.starts_with("TYPE_FP") ? output.shape.back() : 0;
}

Json entry_for(const Tensor& tensor, bool is_batched) {
  const std::vector dims(tensor.shape.begin() + (is_batched ? 1 : 0), tensor.shape.end());
  Json entry{{"name", tensor.name}, {"data_type", tensor.type}, {"dims", dims}};
  // A request cannot have an empty shape.
  if (dims.empty()) entry["dims"] = {1};
  if (dims.empty() && is_batched) entry["reshape"] = Json::object();
  return entry;
}

Json own_config(const Interface& interface, const fs::path& path, std::int64_t label_count) {
  std::int64_t batch = 8;
  while (batch > 0 && !interface.takes_batch(batch)) batch /= 2;
  Json config{{"name", fs::weakly_canonical(path.parent_path()).filename().string()},
              {"platform", interface.is_onnx ? "onnxruntime_onnx" : "pytorch_libtorch"},
              {"max_batch_size", batch}};
  if (path.filename() != (interface.is_onnx ? "model.onnx" : "model.pt"))
    config["default_model_filename"] = path.filename().string();
  for (const auto& input : interface.inputs) config["input"].push_back(entry_for(input, batch > 0));
  for (const auto& output : interface.outputs) {
    auto& entry = config["output"].emplace_back(entry_for(output, batch > 0));
    if (label_count > 0 && classes_of(output) == label_count && (batch > 0 || output.shape.front() != any_size))
      entry["label_filename"] = labels_name;
  }
  if (batch > 1) config["dynamic_batching"] = Json::object();
  return config;
}

Json config_in(const fs::path& file, const Bytes& bytes) {
  try {
    return parse_config(bytes.view);
  } catch (const Error& error) {
    throw Error(std::format("Triton could not read {}: {}", display(file), error.what()),
                "correct it, and save it as UTF-8 with no byte order mark; or remove it");
  }
}

bool serves_older_versions(const Json& config) {
  const auto policy = config.value("version_policy", Json::object());
  return policy.contains("all") || policy.contains("specific") ||
         policy.value(Json::json_pointer("/latest/num_versions"), 1) > 1;
}

/// What is wrong with a file of labels that the user has written.
std::optional<std::string> objection_to_labels(std::string text, const Tensor& output, const Names& known) {
  std::erase(text, '\r');
  text.erase(text.find_last_not_of(" \t\n") + 1);
  const auto lines = text.empty() ? Names() : split(text, '\n');
  if (const auto classes = classes_of(output); classes > 0 && classes != std::ssize(lines))
    return std::format("has {}, and `{}` has {} classes", count_of(lines.size(), "label"), output.name, classes);
  if (lines != known && std::ranges::is_permutation(lines, known)) return "has the model's labels in another order";
  return std::nullopt;
}

class Repository {
 public:
  Repository(const Context& context, const fs::path& staged, fs::path path)
      : context_(context), path_(std::move(path)), interface_(context, staged) {}

  Settings settings() const {
    Settings own;
    if (!labels_.empty() && !is_users(labels_name)) own[labels_name] = join(labels_, "\n") + "\n";
    const bool is_edited = is_users(config_name);
    const auto config = is_edited ? config_in(folder_ / config_name, context_.files()(folder_ / config_name))
                                  : own_config(interface_, path_, std::ssize(labels_));
    if (!is_edited) own[config_name] = heading + config_text(config);
    auto objections = is_edited ? objections_to(config, interface_, path_) : Names();
    add_objections_to_labels(config, own, objections);
    if (serves_older_versions(config) && changes_labels(own))
      objections.emplace_back("`version_policy` serves older versions, which would get the new labels");
    if (objections.empty()) return own;
    throw VerificationError(
        std::format("the new version does not suit the files in {} that are not on record as kiln's:\n    {}",
                    display(folder_), join(objections, "\n    ")),
        "change that file, or remove it, and kiln writes a new one");
  }

 private:
  bool is_users(const std::string& name) const {
    const auto file = folder_ / name;
    return fs::is_symlink(file) || (places::exists(file) && !ledger_.settings.contains(text_hash(map_file(file).view)));
  }

  bool changes_labels(const Settings& own) const {
    const auto file = folder_ / labels_name;
    return own.contains(labels_name) && places::exists(file) && map_file(file).view != own.at(labels_name);
  }

  void add_objections_to_labels(const Json& config, const Settings& own, Names& objections) const {
    const auto entries = config.value("output", Json::array());
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const std::string name = entries[i].value("label_filename", "");
      const Tensor* output = tensor_named_by(entries, i, interface_, /*is_input=*/false);
      if (name.empty() || !output) continue;
      const auto file = file_within(folder_, name);
      if (!own.contains(name) && !places::exists(file)) {
        objections.push_back(std::format("the config names `{}`, which is not there", name));
        continue;
      }
      const auto text = own.contains(name) ? own.at(name) : std::string(context_.files()(file).view);
      if (const auto objection = objection_to_labels(text, *output, labels_))
        objections.push_back(std::format("`{}` {}", name, *objection));
    }
  }

  const Context& context_;
  fs::path path_;
  fs::path folder_ = path_.parent_path();
  Interface interface_;
  Names labels_ = labels_of(context_);
  Ledger ledger_ = Ledger::read(folder_, context_);
};

}  // namespace

void check_options(Review& review, const std::string& format, bool is_versioned, bool is_verified) {
  if (!is_versioned) review.error("triton", "Triton serves only numbered versions", "add `versioned = true`");
  if (!is_verified)
    review.error("triton", "`triton` writes what verification finds, so it needs `verify`", "remove one of them");
  if (format != "onnx" && format != "torchscript")
    review.error("triton", std::format("`triton` has no config for the format `{}`", format),
                 "save model.onnx or model.pt");
}

Settings settings_for(const Context& context, const fs::path& staged, const fs::path& path) {
  context.progress("writing the config of Triton");
  return Repository(context, staged, path).settings();
}

std::set<std::uint64_t> pinned_versions(const fs::path& model_folder) {
  auto files = places::entries(model_folder / "configs");  // Those that `--model-config-name` chooses from.
  files.push_back(model_folder / config_name);
  std::set<std::uint64_t> pinned;
  for (const auto& file : files) {
    if (file.extension() != ".pbtxt" || !places::is_file(file)) continue;
    const Json::json_pointer versions("/version_policy/specific/versions");
    pinned.merge(config_in(file, map_file(file)).value(versions, std::set<std::uint64_t>()));
  }
  return pinned;
}

}  // namespace kiln::save::triton
