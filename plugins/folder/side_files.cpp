#include "side_files.hpp"

#include <algorithm>
#include <format>
#include <set>

#include <kiln/staging.hpp>
#include <kiln/support/folders.hpp>
#include <kiln/support/json.hpp>

namespace kiln::folder {
namespace {

namespace fs = std::filesystem;

/// Files that describe one thing, and so must come from one folder. Nothing else is taken from a checkpoint, where a
/// trainer also leaves its arguments and its optimizer.
struct Group {
  Names signs;  ///< A folder has the group if it has any of these.
  Names others;
};

std::vector<Group> known_groups() {
  return {{{"config.json"}},
          {{"generation_config.json"}},
          {{"preprocessor_config.json", "processor_config.json"}, {"video_preprocessor_config.json"}},
          {{"modules.json"}, {"config_sentence_transformers.json", "sentence_bert_config.json"}},
          {{"tokenizer.json", "tokenizer.model", "vocab.txt", "vocab.json", "spiece.model", "spm.model",
            "sentencepiece.bpe.model", "tokenizer_config.json"},
           {"merges.txt", "bpe.codes", "source.spm", "target.spm", "normalizer.json", "special_tokens_map.json",
            "added_tokens.json", "chat_template.jinja", "chat_template.json"}}};
}

Json json_in(const fs::path& path, const FileOpener& open) {
  auto json = parse_json(open(path).view, /*throws_on_syntax=*/false);
  if (json.is_discarded()) throw Error(display(path) + " is not valid JSON", "copy or save the checkpoint again");
  return json;
}

/// Optimum needs transformers 4, which knows two things by older names. Version 5 reads those too.
Json older_tokenizer(const Json& config) {
  auto older = config;
  if (older.value("tokenizer_class", Json()) == "TokenizersBackend")
    older["tokenizer_class"] = "PreTrainedTokenizerFast";
  if (older.value("extra_special_tokens", Json()).is_array()) {
    older["additional_special_tokens"] = config["extra_special_tokens"];
    older.erase("extra_special_tokens");
  }
  return older;
}

/// Every version of sentence-transformers finds a module under its first name.
Json older_modules(Json modules) {
  for (auto& module : modules) {
    const auto parts = split(module.value("type", ""), '.');
    if (!parts.empty() && parts.front() == "sentence_transformers")
      module["type"] = "sentence_transformers.models." + parts.back();
  }
  return modules;
}

/// Nothing if the file suits them as it is.
std::optional<std::string> for_older_libraries(const fs::path& file, const FileOpener& open) {
  const bool is_modules = file.filename() == "modules.json";
  if (!is_modules && file.filename() != "tokenizer_config.json") return std::nullopt;
  const auto given = json_in(file, open);
  const auto older = is_modules ? older_modules(given) : older_tokenizer(given);
  return older == given ? std::nullopt : std::optional(dump(older, 2) + "\n");
}

class SideFiles {
 public:
  SideFiles(const Context& context, fs::path destination)
      : context_(context), open_(context.files()), destination_(std::move(destination)) {}

  void add(const Group& group, const std::vector<fs::path>& folders) {
    const auto folder = std::ranges::find_if(folders, [&](const fs::path& each) {
      return std::ranges::any_of(group.signs, [&](const auto& name) { return open_.exists(each / name); });
    });
    for (const auto& names : {group.signs, group.others}) {
      for (const auto& name : names) {
        settled_.insert(name);
        if (folder != folders.end() && open_.exists(*folder / name)) copy(*folder, name);
      }
    }
    if (folder != folders.end() && group.signs.front() == "modules.json") add_modules(*folder);
  }

  /// Those of the fallback that belong to no group.
  void add_rest(const fs::path& fallback, const std::vector<fs::path>& folders) {
    for (const auto& file : files_in(fallback)) {
      if (!settled_.contains(file) && !settled_.contains(file.parent_path())) add({{file}}, folders);
    }
  }

  /// The library finds a tokenizer's class by the model's type, but onnxruntime-genai needs it named.
  void complete_tokenizer(const fs::path& fallback) const {
    constexpr auto name = "tokenizer_config.json";
    if (!open_.exists(fallback / name)) return;
    const auto known = older_tokenizer(json_in(fallback / name, open_)).value("tokenizer_class", Json());
    auto own = fs::exists(destination_ / name) ? json_in(destination_ / name, map_file) : Json::object();
    if (known.is_null() || own.contains("tokenizer_class")) return;
    own["tokenizer_class"] = known;
    write_file(destination_ / name, dump(own, 2) + "\n");
  }

 private:
  void copy(const fs::path& folder, const fs::path& name) const {
    const auto older = for_older_libraries(folder / name, open_);
    const auto bytes = older ? Bytes::owning(*older) : open_(folder / name);
    fs::create_directories((destination_ / name).parent_path());
    write_file(destination_ / name, bytes.view);
  }

  /// sentence-transformers runs these by itself, after the file. They get the weights that the file has, which may be
  /// an average.
  void add_modules(const fs::path& folder) {
    for (const auto& module : json_in(folder / "modules.json", open_)) {
      const auto name = module.value("path", "");
      if (name.empty()) continue;
      const auto source = file_within(folder, name);
      settled_.insert(name);
      if (open_.exists(source / "config.json")) copy(folder, fs::path(name) / "config.json");
      NamedTensors weights;
      for (const auto& weight : context_.reference().weights()) {
        if (is_within(weight.name, name)) weights.emplace_back(relative_name(weight.name, name), weight.effective());
      }
      if (!weights.empty()) write_safetensors(destination_ / name / "model.safetensors", weights, {});
      if (weights.empty() && (open_.exists(source / "model.safetensors") || open_.exists(source / "pytorch_model.bin")))
        throw Error(std::format("{} has weights, which the model was captured without", display(source)),
                    "export this folder with `kiln export`");
    }
  }

  const Context& context_;
  FileOpener open_;
  fs::path destination_;
  std::set<fs::path> settled_;
};

}  // namespace

void write_side_files(const Context& context, const std::vector<fs::path>& checkpoint_folders,
                      const std::optional<fs::path>& fallback, const fs::path& destination) {
  auto folders = checkpoint_folders;
  if (fallback) folders.push_back(*fallback);
  SideFiles files(context, destination);
  for (const auto& group : known_groups()) files.add(group, folders);
  if (!fallback) return;
  files.add_rest(*fallback, folders);
  files.complete_tokenizer(*fallback);
}

}  // namespace kiln::folder
