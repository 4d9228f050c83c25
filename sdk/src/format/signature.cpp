#include "format/signature.hpp"

#include <algorithm>
#include <format>

#include <kiln/data/examples.hpp>
#include <kiln/data/outputs.hpp>
#include <kiln/support/json.hpp>
#include <kiln/support/tensors.hpp>

namespace kiln {
namespace {

constexpr int signature_version = 1;

/// A size that differs between the examples is dynamic, and has the name of the axis that it follows, if any.
Json size_among(const std::vector<std::int64_t>& sizes, const std::vector<Example>& examples) {
  if (std::ranges::count(sizes, sizes.front()) == std::ssize(sizes)) return sizes.front();
  for (const auto& [axis, size] : examples.front().axes) {
    if (std::ranges::equal(sizes, examples, {}, {}, [&](const Example& each) { return each.axes.at(axis); }))
      return axis;
  }
  return "?";
}

/// The ports of one nested value, given its leaves in each example.
void add_ports(const std::vector<Leaves>& runs, const std::string& name, const std::vector<Example>& examples,
               Json& ports) {
  const auto is_shaped = [](const c10::IValue& leaf) { return leaf.isTensor() && !leaf.toTensor().is_nested(); };
  if (std::ranges::any_of(runs, [&](const Leaves& run) { return run.size() != runs.front().size(); })) {
    const auto longest = std::ranges::max(runs, {}, &Leaves::size).front().second;
    const auto item =
        longest.isTensor() ? dtype_name(longest.toTensor().scalar_type()) : longest.type()->annotation_str();
    ports.push_back({{"name", name}, {"type", std::format("List[{}]", item)}});
    return;
  }
  for (std::size_t i = 0; i < runs.front().size(); ++i) {
    const auto& [label, leaf] = runs.front()[i];
    Json port{{"name", name + label.substr(std::min(label.size(), label.find('[')))},
              {"type", leaf.isTensor() ? dtype_name(leaf.toTensor().scalar_type()) : leaf.type()->annotation_str()}};
    const auto has_its_rank = [&](const Leaves& run) {
      return is_shaped(run[i].second) && run[i].second.toTensor().dim() == leaf.toTensor().dim();
    };
    if (is_shaped(leaf) && std::ranges::all_of(runs, has_its_rank)) {
      port["shape"] = Json::array();
      for (std::int64_t dimension = 0; dimension < leaf.toTensor().dim(); ++dimension) {
        std::vector<std::int64_t> sizes;
        for (const auto& run : runs) sizes.push_back(run[i].second.toTensor().size(dimension));
        port["shape"].push_back(size_among(sizes, examples));
      }
    }
    ports.push_back(port);
  }
}

std::vector<Contents::Port> parse_ports(const Json& entries) {
  std::vector<Contents::Port> ports;
  for (const auto& entry : entries) {
    ports.push_back({entry.at("name"), entry.at("type")});
    if (entry.contains("shape")) ports.back().shape = entry["shape"].get<std::vector<Dimension>>();
  }
  return ports;
}

}  // namespace

std::string Contents::Port::describe() const { return shape ? type + format_shape(*shape) : type; }

std::string signature_text(const std::string& method, const Model& model, const Examples& examples) {
  const auto& all = examples.all();
  Json json{{"version", signature_version}, {"method", method}, {"inputs", Json::array()}, {"outputs", Json::array()}};
  const auto in_each = [&](const auto& value_in) {
    std::vector<Leaves> runs;
    for (const auto& example : all) runs.push_back(flatten(value_in(example)));
    return runs;
  };
  for (std::size_t i = 0; i < all.front().arguments.size(); ++i) {
    add_ports(in_each([&](const Example& example) { return example.arguments[i].second; }),
              all.front().arguments[i].first, all, json["inputs"]);
  }
  add_ports(in_each([&](const Example& example) { return model.run(example); }), "output", all, json["outputs"]);
  json["accepts"] = accepted_sizes(model, all.front().entry, examples.shapes());
  return dump(json);
}

Contents::Method parse_signature(std::string_view text) {
  const auto json = parse_json(text);
  return {json.at("method"), parse_ports(json.at("inputs")), parse_ports(json.at("outputs")),
          json.value("accepts", Names())};
}

}  // namespace kiln
