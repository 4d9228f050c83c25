// A folder format: safetensors files of a bounded size, with the index that transformers reads.
#include <format>

#include <kiln/kiln.hpp>
#include <kiln/staging.hpp>

namespace {

class ReopenedShards final : public kiln::Artifact {
 public:
  explicit ReopenedShards(kiln::NamedTensors weights) : weights_(std::move(weights)) {}

  std::string runtime() const override { return "kiln's reader"; }
  c10::IValue run(const std::vector<c10::IValue>& /*arguments*/) const override {
    throw kiln::Error("it has no graph");
  }
  kiln::NamedTensors weights() const override { return weights_; }

 private:
  kiln::NamedTensors weights_;
};

class Shards final : public kiln::Format {
 public:
  void declare(kiln::Declaration& format) override {
    format.summary("The weights as a folder of safetensors files.").writes_folder();
    format.option("shard_bytes", shard_bytes_, "The most that a file holds, unless one weight is larger.").range(1);
    format.option("prefix", prefix_, "What to put before the name of each weight.");
    format.refuses("quantized weights", "shards hold plain weights", "save them before that stage");
  }

  bool runs() const override { return false; }

  void write(kiln::Context& context, const kiln::SaveOptions& /*options*/,
             const std::filesystem::path& folder) const override {
    const auto shards = divided(kiln::state_dict(context.model()));
    kiln::Names index;
    for (std::size_t i = 0; i < shards.size(); ++i) {
      const auto file = std::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
      kiln::NamedTensors renamed;
      for (const auto& [name, tensor] : shards[i]) {
        renamed.emplace_back(prefix_ + name, tensor.clone());  // A copy, so that each tied name is stored.
        index.push_back(in_quotes(prefix_ + name) + ": " + in_quotes(file));
      }
      kiln::write_safetensors(folder / file, renamed, {{"format", "pt"}});
    }
    kiln::write_file(folder / "model.safetensors.index.json",
                     R"({"metadata": {}, "weight_map": {)" + kiln::join(index, ", ") + "}}\n");
  }

  // `save` compares what is read back with the model, so the weights get their own names again.
  std::unique_ptr<kiln::Artifact> reopen(kiln::Context& /*context*/, const kiln::SaveOptions& /*options*/,
                                         const std::filesystem::path& folder) const override {
    auto weights = kiln::tensors_in(kiln::read_data(folder));
    for (auto& [name, tensor] : weights) name.erase(0, prefix_.size());
    return std::make_unique<ReopenedShards>(weights);
  }

 private:
  static std::string in_quotes(const std::string& text) { return to_string(kiln::Literal{text}); }

  std::vector<kiln::NamedTensors> divided(const kiln::NamedTensors& weights) const {
    std::vector<kiln::NamedTensors> shards;
    std::size_t filled = 0;
    for (const auto& [name, tensor] : weights) {
      if (shards.empty() || std::cmp_greater(filled + tensor.nbytes(), shard_bytes_)) {
        shards.emplace_back();
        filled = 0;
      }
      shards.back().emplace_back(name, tensor);
      filled += tensor.nbytes();
    }
    return shards;
  }

  std::int64_t shard_bytes_ = 5'000'000'000;
  std::string prefix_;
};

}  // namespace

KILN_FORMAT(Shards, "shards", ".shards")
