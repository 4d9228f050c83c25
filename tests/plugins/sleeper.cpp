// Faults that lie dormant until the variable FAULT names one, and then show only at a length above 20.
#include <cstdlib>

#include <kiln/graph.hpp>
#include <kiln/kiln.hpp>
#include <kiln/onnx.hpp>
#include <kiln/staging.hpp>

namespace {

constexpr std::int64_t first_wrong_row = 20;

bool is_awake(std::string_view fault) {
  const char* chosen = std::getenv("FAULT");
  return chosen != nullptr && fault == chosen;
}

void shift_far_positions(kiln::graph::Graph& graph) {
  using kiln::graph::insert;
  kiln::graph::Value* result = graph.outputs().front();
  const torch::jit::WithInsertPoint at_end(graph.return_node());
  kiln::graph::Value* is_far = insert(graph, "aten::gt", {insert(graph, "aten::size", {result, 1}), first_wrong_row});
  graph.return_node()->replaceInput(0, insert(graph, "aten::add", {result, insert(graph, "aten::Int", {is_far})}));
}

class SleepingStage final : public kiln::Stage {
 public:
  void declare(kiln::Declaration& stage) override { stage.summary("Claims to preserve the outputs.").needs("model"); }

  void run(kiln::Context& context) override {
    auto model = context.model();
    const auto table = model.weight("table").value.clone();
    if (is_awake("stage")) table[first_wrong_row] += 10;
    model.set("table", table);
    if (is_awake("twin")) model.set("far_table", table);
    if (is_awake("graph")) model.rewrite(shift_far_positions);
    context.set_model(model);
  }
};

class SleepingLowering final : public kiln::onnx::Lowerings {
 public:
  void add_to(kiln::onnx::Table& table) const override {
    if (is_awake("large values")) {
      table.add("tanh", [](const kiln::onnx::Call& call) {
        const auto x = call.tensor("self");
        return kiln::onnx::emit("Tanh", {x}) + cast(x * x > 1e4, x.type());
      });
    }
    if (!is_awake("lowering")) return;
    table.add("tanh", [](const kiln::onnx::Call& call) {
      const auto x = call.tensor("self");
      return kiln::onnx::emit("Tanh", {x}) + cast(x.size(1) > first_wrong_row, x.type());
    });
  }
};

/// ONNX, from a writer that damages one row of the table.
class SleepingWriter final : public kiln::Format {
 public:
  void declare(kiln::Declaration& format) override { format.summary("ONNX, or nearly.").needs("onnx"); }
  bool runs() const override { return true; }

  void write(kiln::Context& context, const kiln::SaveOptions& options,
             const std::filesystem::path& path) const override {
    onnx_->write(context, options, path);
    if (!is_awake("bytes")) return;
    std::string file(kiln::map_file(path).view);
    const auto row = kiln::bytes_of(context.model().weight("table").value[first_wrong_row]);
    file.replace(file.find(row), row.size(), kiln::bytes_of(at::full({4}, 10.0F)));
    kiln::write_file(path, file);
  }

  std::unique_ptr<kiln::Artifact> reopen(kiln::Context& context, const kiln::SaveOptions& options,
                                         const std::filesystem::path& path) const override {
    return onnx_->reopen(context, options, path);
  }

 private:
  kiln::Chosen<kiln::Format> onnx_ = kiln::choose<kiln::Format>("onnx");
};

}  // namespace

KILN_PLUGIN(SleepingStage, "sleeper")
KILN_ONNX_LOWERINGS(SleepingLowering, "sleeper")
KILN_FORMAT(SleepingWriter, "sleeper", "")
