#include "commands/inspection_text.hpp"

#include <algorithm>
#include <format>

#include <kiln/support/text.hpp>

namespace kiln::commands {
namespace {

using Rows = std::vector<Names>;

std::string section(const std::string& heading, const Rows& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  auto text = rows.empty() ? "" : "\n" + heading + "\n";
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += std::format("  {:{}}", row[i], std::max<std::size_t>(widths[i], 1));
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string plain(const Json& value) { return value.is_string() ? value.get<std::string>() : dump(value); }

std::string typed(const Json& type, const Json& shape) {
  Names sizes;
  for (const auto& size : shape) sizes.push_back(plain(size));
  return plain(type) + (shape.is_null() ? "" : "[" + join(sizes, ", ") + "]");
}

Rows pairs(const Json& table) {
  Rows rows;
  for (const auto& [key, value] : table.items()) rows.push_back({key, plain(value)});
  return rows;
}

std::string methods_text(const Json& methods) {
  std::string text;
  for (const auto& method : methods) {
    Rows rows;
    for (const std::string side : {"input", "output"}) {
      for (const auto& port : method[side + "s"])
        rows.push_back({side, port["name"], typed(port["type"], port["shape"])});
    }
    text += section("method " + plain(method["name"]), rows.empty() ? Rows{{"no inputs"}} : rows);
    Rows sizes;
    for (const auto& line : method["accepts"]) sizes.push_back({line});
    text += section(std::format("sizes that {} accepts", plain(method["name"])), sizes);
  }
  return text;
}

std::string weights_text(const Json& inspection) {
  Rows rows;
  for (const auto& weight : inspection["weights"]) {
    const auto& sparsity = weight["sparsity"];
    rows.push_back({weight["name"], typed(weight["dtype"], weight["shape"]), format_bytes(weight["bytes"]),
                    sparsity.is_null() ? "no data" : std::format("{:5.1f}% zeros", 100 * sparsity.get<double>()),
                    weight["tied_to"].is_null() ? "" : "tied to " + plain(weight["tied_to"])});
  }
  return section(std::format("weights: {}, {}", count_of(inspection["elements"], "element"),
                             format_bytes(inspection["weight_bytes"])),
                 rows);
}

std::string binding_text(const Json& binding) {
  Rows bound;
  for (const auto& [name, keys] : binding["bound"].items())
    bound.push_back({name, "<-", join(keys.get<Names>(), ", ")});
  auto text = section(std::format("bound from {}, with key = {} and prefix = {}", plain(binding["checkpoint"]),
                                  dump(binding["key"]), dump(binding["prefix"])),
                      bound);
  for (const auto& [key, heading] : {std::pair{"kept_from_model", "buffers that keep the model file's values"},
                                     {"ignored", "ignored, as outside the prefix"},
                                     {"missing", "missing from the checkpoint"},
                                     {"unexpected", "unexpected in the checkpoint"},
                                     {"wrong_shape", "wrong shape"}}) {
    Rows rows;
    for (const auto& name : binding[key]) rows.push_back({plain(name)});
    text += section(heading, rows);
  }
  return text + (binding["fits"] ? "\nThe checkpoint fits the model.\n" : "\nThe checkpoint does not fit the model.\n");
}

}  // namespace

std::string inspection_text(const Json& inspection) {
  const auto heading = std::format("{}: {}\n", plain(inspection["path"]), plain(inspection["format"]));
  if (inspection.contains("binding")) return heading + binding_text(inspection["binding"]);
  Rows layers;
  for (const auto& layer : inspection["layers"])
    layers.push_back({plain(layer["name"]).empty() ? "(the model)" : plain(layer["name"]), layer["type"]});
  return heading + section("entries", pairs(inspection["entries"])) + methods_text(inspection["methods"]) +
         section("layers", layers) + section("operators", pairs(inspection["operators"])) + weights_text(inspection);
}

}  // namespace kiln::commands
