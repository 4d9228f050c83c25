// A stranger's encodings, formats, data source and composing stage. Each can be told to go wrong.
#include <csignal>

#include <kiln/graph/encoding.hpp>
#include <kiln/kiln.hpp>
#include <kiln/onnx.hpp>
#include <kiln/staging.hpp>

namespace {

namespace fs = std::filesystem;
namespace onnx = kiln::onnx;

/// Multiples of 1/64 as int8. It has a form in no format.
class Steps : public kiln::Encoding {
 public:
  std::string name() const override { return "steps"; }
  Parts encode(const at::Tensor& weight) const override {
    return {{"values", weight.mul_(64).round().clamp(-128, 127).to(at::kChar)}};
  }
  at::Tensor decode(const Parts& parts, at::IntArrayRef /*shape*/) const override { return parts.at("values") / 64; }
};

class StoredSteps final : public Steps, public onnx::Encoding, public kiln::graph::Encoding {
 public:
  explicit StoredSteps(double divisor) : divisor_(divisor) {}

  onnx::Value emit_decoded(const onnx::EncodedWeight& weight) const override {
    return cast(weight.parts.at("values"), onnx::Type::Float) / divisor_;
  }
  kiln::graph::Value* insert_decoded(kiln::graph::Graph& graph, const std::map<std::string, kiln::graph::Value*>& parts,
                                     at::IntArrayRef /*shape*/) const override {
    return kiln::graph::insert(graph, "aten::div", {parts.at("values"), divisor_});
  }

 private:
  double divisor_;
};

kiln::Model with_matrices_in(const std::shared_ptr<const kiln::Encoding>& encoding, const kiln::Model& plain) {
  auto model = plain;
  for (const auto& weight : plain.weights()) {
    if (weight.value.dim() >= 2) model.encode(weight.name, encoding);
  }
  return model;
}

class EncodeInSteps final : public kiln::Stage {
 public:
  void declare(kiln::Declaration& stage) override {
    stage.summary("Store matrices as multiples of 1/64.").reduces_precision().needs("model");  // It earns no allowance.
    stage.option("divisor", divisor_, "What files divide the integers by. Without it they hold floats.");
  }

  void run(kiln::Context& context) override {
    const auto encoding = divisor_ ? std::make_shared<StoredSteps>(*divisor_) : std::make_shared<Steps>();
    context.set_model(with_matrices_in(encoding, context.model()));
  }

 private:
  std::optional<double> divisor_;
};

class WriteInPlace final : public kiln::Stage {
 public:
  void declare(kiln::Declaration& stage) override {
    stage.summary("Break the rule that a weight's tensor never changes.").needs("model");
    stage.option("fails", fails_, "Whether to throw afterwards.");
  }

  void run(kiln::Context& context) override {
    context.model().weights().front().value.flatten().mul_(100);
    if (fails_) throw kiln::Error("failed on request");
  }

 private:
  bool fails_ = false;
};

class ReadBack final : public kiln::Artifact {
 public:
  explicit ReadBack(kiln::NamedTensors weights) : weights_(std::move(weights)) {}

  std::string runtime() const override { return "a plain read"; }
  c10::IValue run(const std::vector<c10::IValue>& /*arguments*/) const override { throw kiln::Error("no graph"); }
  kiln::NamedTensors weights() const override { return weights_; }

 private:
  kiln::NamedTensors weights_;
};

/// Imposes its own encoding, and its own names.
class StepsFile final : public kiln::Format {
 public:
  void declare(kiln::Declaration& format) override { format.option("offset", offset_, "Added to each integer."); }
  bool runs() const override { return false; }
  kiln::Model encoded(kiln::Model model) const override { return with_matrices_in(std::make_shared<Steps>(), model); }

  void write(kiln::Context& context, const kiln::SaveOptions& /*options*/, const fs::path& path) const override {
    kiln::NamedTensors stored;
    for (const auto& weight : context.model().weights())
      stored.emplace_back("blk/" + weight.name,
                          weight.encoded ? weight.encoded->parts.at("values") + offset_ : weight.value);
    kiln::write_safetensors(path, stored, {});
  }

  std::unique_ptr<kiln::Artifact> reopen(kiln::Context& /*context*/, const kiln::SaveOptions& /*options*/,
                                         const fs::path& path) const override {
    auto weights = kiln::tensors_in(kiln::read_data(path));
    for (auto& [name, tensor] : weights) {
      name.erase(0, name.find('/') + 1);
      if (tensor.scalar_type() == at::kChar) tensor = Steps().decode({{"values", tensor}}, tensor.sizes());
    }
    return std::make_unique<ReadBack>(weights);
  }

 private:
  std::int64_t offset_ = 0;
};

/// A folder with an ONNX file for each method.
class Methods final : public kiln::Format {
 public:
  void declare(kiln::Declaration& format) override {
    format.summary("A file for each method.").writes_folder();
    format.option("calls", calls_, "The methods.").required();
    format.option("fault", fault_, "What goes wrong in the last.").choices({"wrong", "crash", "stray"});
  }
  bool runs() const override { return true; }

  std::vector<kiln::EntryPoint> entry_points(const kiln::Context& /*context*/) const override {
    std::vector<kiln::EntryPoint> entries(calls_.size());
    for (std::size_t i = 0; i < calls_.size(); ++i) entries[i].method = calls_[i];
    return entries;
  }

  void write(kiln::Context& /*context*/, const kiln::SaveOptions& /*options*/, const fs::path& folder) const override {
    for (const auto& method : calls_) fs::create_directory(folder / method);
  }

  void write_entry_point(kiln::Context& context, const kiln::SaveOptions& options,
                         const fs::path& folder) const override {
    if (context.entry_point().method == calls_.back()) go_wrong(context, folder);
    const auto translation = kiln::choose<kiln::Stage>("onnx");
    translation.set("opset_version", {17});
    translation->run(context);
    onnx_->write(context, options, folder / context.entry_point().method / "model.onnx");
  }

  std::unique_ptr<kiln::Artifact> reopen(kiln::Context& context, const kiln::SaveOptions& options,
                                         const fs::path& folder) const override {
    return onnx_->reopen(context, options, folder / context.entry_point().method / "model.onnx");
  }

 private:
  void go_wrong(kiln::Context& context, const fs::path& folder) const {
    if (fault_ == "crash") (void)std::raise(SIGKILL);
    if (fault_ == "stray") kiln::write_file(folder.parent_path() / "stray", "");
    if (fault_ == "wrong") context.set_model(with_matrices_in(std::make_shared<Steps>(), context.model()));
  }

  kiln::Chosen<kiln::Format> onnx_ = kiln::choose<kiln::Format>("onnx");
  kiln::Names calls_;
  std::optional<std::string> fault_;
};

class Clashing final : public kiln::Format {
 public:
  void declare(kiln::Declaration& format) override { format.option("tolerance", tolerance_, "Also one of `save`."); }
  bool runs() const override { return false; }
  void write(kiln::Context& /*context*/, const kiln::SaveOptions& /*options*/,
             const fs::path& /*path*/) const override {}
  std::unique_ptr<kiln::Artifact> reopen(kiln::Context& /*context*/, const kiln::SaveOptions& /*options*/,
                                         const fs::path& /*path*/) const override {
    return nullptr;
  }

 private:
  double tolerance_ = 0;
};

/// Lines of numbers, of which the last is the label.
class NumberLines final : public kiln::DataSource {
 public:
  void declare(kiln::Declaration& source) override {
    source.option("separator", separator_, "What stands between two numbers.");
    source.option("lost_rows", lost_rows_, "How many rows to leave out of each batch.");
  }

  std::vector<kiln::Column> open(const fs::path& path, const kiln::FileOpener& files) const override {
    std::vector<at::Tensor> lines;
    for (const auto& line : kiln::split(files(path).view, '\n')) {
      std::vector<float> numbers;
      for (const auto& word : kiln::split(line, separator_.at(0))) numbers.push_back(std::stof(word));
      if (!numbers.empty()) lines.push_back(at::tensor(numbers));
    }
    const auto table = at::stack(lines);
    return {column("x", table.slice(1, 0, -1)), column("labels", table.select(1, -1).to(at::kLong))};
  }

 private:
  kiln::Column column(const std::string& name, const at::Tensor& rows) const {
    return {name, rows.size(0), [rows, lost = lost_rows_](std::int64_t first, std::int64_t count) {
              return rows.narrow(0, first, count - lost);
            }};
  }

  std::string separator_ = ",";
  std::int64_t lost_rows_ = 0;
};

class Combine final : public kiln::Stage {
 public:
  void declare(kiln::Declaration& stage) override {
    stage.summary("Put the model, as `first`, together with a `second`.").encloses("inputs", "Its examples.");
    stage.option("second", second_, "A model file.").required().reads();
    stage.option("source", source_, "The methods of the whole.").required();
  }

  void run(kiln::Context& context) override {
    const auto second = kiln::Model::load(second_, context.files());
    context.set_model(kiln::compose({{"first", context.model()}, {"second", second}}, source_));
  }

 private:
  fs::path second_;
  std::string source_;
};

}  // namespace

KILN_PLUGIN(EncodeInSteps, "encode-in-steps")
KILN_PLUGIN(WriteInPlace, "write-in-place")
KILN_PLUGIN(Combine, "combine")
KILN_FORMAT(StepsFile, "steps", ".steps")
KILN_FORMAT(Methods, "methods", ".methods")
KILN_FORMAT(Clashing, "clashing", "")
KILN_DATA_SOURCE(NumberLines, "number lines", ".csv")
