#include <format>

#include <unistd.h>

#include <kiln/engine.hpp>
#include <kiln/staging.hpp>
#include <kiln/testing.hpp>

#include "commands/tiny_model.hpp"

namespace kiln::testing {
namespace {

namespace fs = std::filesystem;

constexpr auto pipeline = R"([[stage]]
use = "load-checkpoint"
model = "tiny.pt"
{}
[[stage]]
use = "save"
path = "saved.pt"
max_error = 1e30  # How far a stage may move the outputs is for its own test to say.
)";

struct Notes final : Observer {
  void notify(const Event& event) override {
    if (const auto* started = std::get_if<event::StageStarted>(&event))
      is_given = started->use != "load-checkpoint" && started->use != "save";
    if (const auto* metric = std::get_if<event::Metric>(&event); metric && is_given)
      metrics.emplace_back(metric->name, metric->value);
    if (const auto* message = std::get_if<event::Message>(&event); message && message->level == Level::Warning)
      warnings.push_back(message->text);
  }

  bool is_given = false;
  Literal::Table metrics;
  Names warnings;
};

/// What must live as long as a trial.
struct Scratch {
  Staging staging{fs::temp_directory_path() / std::format("kiln-test-{}.toml", ::getpid())};
  Notes notes;
  std::vector<Outcome> outcomes;
};

}  // namespace

Trial run_on_tiny_model(std::string_view stages) {
  const auto scratch = std::make_shared<Scratch>();
  auto& [staging, notes, outcomes] = *scratch;
  commands::write_tiny_model(staging.folder() / "tiny.pt");
  write_file(staging.main_file(), std::format(pipeline, stages));

  outcomes = run_pipeline({.pipeline = staging.main_file()}, notes);
  return {.before = Model::load(staging.folder() / "tiny.pt"),
          .after = outcomes.front().context.model(),
          .metrics = notes.metrics,
          .warnings = notes.warnings,
          .folder = staging.folder(),
          .owner = scratch};
}

}  // namespace kiln::testing
