#include "observers/html.hpp"

#include <algorithm>
#include <cmath>
#include <format>
#include <map>

#include <kiln/support/text.hpp>

namespace kiln {
namespace {

constexpr auto page_head = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --bar: #d9692b; --quiet: #8886; --bad: #d33; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
h1, h3, th, td, li, pre { overflow-wrap: anywhere; }
h1 small { font-weight: normal; font-size: 1rem; margin-left: .75rem; }
h2 { margin: 1.75rem 0 .5rem; } h3 { margin: .5rem 0; font-size: 1rem; }
table { border-collapse: collapse; width: 100%; }
th, td { padding: .15rem .6rem .15rem 0; text-align: right; font-variant-numeric: tabular-nums; }
th:first-child, td:first-child { text-align: left; }
#artifacts :is(th, td) { border-bottom: 1px solid var(--quiet); padding-block: .35rem; }
#failure pre { white-space: pre-wrap; border-left: 4px solid var(--bad); padding: .75rem; background: #d331; }
.charts { columns: 24rem; column-gap: 2.5rem; } .charts > div { break-inside: avoid; padding-bottom: .75rem; }
.chart { max-height: 32rem; overflow-y: auto; } .chart th { font-weight: normal; width: 45%; }
.chart td:last-child { width: 4.5rem; white-space: nowrap; }
.bar { height: .8rem; min-width: 1px; background: var(--bar); border-radius: 2px; } .bar.marked { background: var(--quiet); }
</style>
)";

std::string escaped(const std::string& text) {
  static const std::map<char, const char*> entities{{'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}};
  std::string safe;
  for (const char letter : printable(text))
    safe += entities.contains(letter) ? entities.at(letter) : std::string(1, letter);
  return safe;
}

/// The one way in which a report's text gets into the page.
std::string element(const char* tag, const Json& content) {
  const auto text = content.is_string()   ? content.get<std::string>()
                    : content.is_number() ? std::format("{:.4g}", content.get<double>())
                    : content.is_null()   ? ""
                                          : dump(content);
  return std::format("<{0}>{1}</{0}>", tag, escaped(text));
}

std::string page_section(const char* id, const char* heading, const std::string& body) {
  return body.empty() ? "" : std::format("<section id=\"{}\"><h2>{}</h2>\n{}</section>\n", id, heading, body);
}

/// The job and the target of a stage.
std::string owner_of(const Json& entry, const Json& report) {
  Names parts;
  const Json& job = report["jobs"].at(entry.value("job", 0));
  for (const auto& [key, value] : job["matrix"].items()) parts.push_back(key + " = " + to_text(value.get<Literal>()));
  if (entry["target"].is_string()) parts.push_back(entry["target"]);
  return parts.empty() ? "" : join(parts, ", ") + ": ";
}

struct Bar {
  std::string label;
  double value = 0;
  bool is_marked = false;
};

std::string chart(const std::string& title, const std::vector<Bar>& bars, double full, std::string (*shown)(double)) {
  for (const auto& bar : bars) full = std::isfinite(bar.value) ? std::max(full, bar.value) : full;
  std::string rows;
  for (const auto& [label, value, is_marked] : bars) {
    rows += std::format("<tr>{}<td><div class=\"bar{}\" style=\"width: {:.1f}%\"></div></td>{}</tr>\n",
                        element("th", label), is_marked ? " marked" : "",
                        full > 0 ? std::min(100.0, 100 * value / full) : 0, element("td", shown(value)));
  }
  return bars.empty()
             ? ""
             : std::format("<div>{}<div class=\"chart\"><table>\n{}</table></div></div>\n", element("h3", title), rows);
}

std::string artifacts_table(const Json& report) {
  const Names shown_apart{"path", "target", "job", "format", "bytes", "sha256", "verified", "verified_on", "accepts"};
  Names figures;
  for (const auto& artifact : report["artifacts"]) {
    for (const auto& [key, value] : artifact.items()) {
      const bool is_new = std::ranges::count(shown_apart, key) + std::ranges::count(figures, key) == 0;
      if (is_new && !key.starts_with("reference_")) figures.push_back(key);
    }
  }
  bool has_references = false;
  std::string table = "<table><tr><th>file</th><th>size</th><th>verified</th>";
  for (const auto& figure : figures) table += element("th", join(split(figure, '_'), " "));
  for (const auto& artifact : report["artifacts"]) {
    table += "</tr>\n<tr>" + element("td", owner_of(artifact, report) + artifact["path"].get<std::string>()) +
             element("td", format_bytes(artifact["bytes"])) + element("td", artifact["verified"]);
    for (const auto& figure : figures) {
      const auto reference = artifact.value("reference_" + figure, Json());
      const auto own = artifact.value(figure, Json());
      const bool is_pair = own.is_number() && reference.is_number();
      has_references = has_references || is_pair;
      table += element(
          "td", is_pair ? Json(std::format("{:.3g} ({:.3g})", own.get<double>(), reference.get<double>())) : own);
    }
  }
  return report["artifacts"].empty()
             ? ""
             : table + "</tr></table>\n" + (has_references ? "<p>In brackets: the reference.</p>\n" : "");
}

std::string sizes_lists(const Json& report) {
  std::string lists;
  for (const auto& artifact : report["artifacts"]) {
    std::string items;
    for (const auto& line : artifact.value("accepts", Json::array())) items += element("li", line) + "\n";
    if (items.empty()) continue;
    lists +=
        element("h3", owner_of(artifact, report) + artifact["path"].get<std::string>()) + "<ul>" + items + "</ul>\n";
  }
  return lists;
}

std::string time_chart(const Json& report) {
  std::vector<Bar> bars;
  for (const auto& stage : report["stages"]) {
    // A sweep has the same stages in every job, so their times are added up.
    const auto label = (stage["target"].is_string() ? stage["target"].get<std::string>() + ": " : "") +
                       stage["use"].get<std::string>();
    auto bar = std::ranges::find(bars, label, &Bar::label);
    if (bar == bars.end()) bar = bars.insert(bar, {label});
    bar->value += stage["seconds"].get<double>();
  }
  return chart("Time in each stage", bars, 0, [](double seconds) { return std::format("{:.2f} s", seconds); });
}

std::string layer_charts(const Json& stage, const Json& report) {
  const Json& metrics = stage["metrics"];
  const auto left_in_float = metrics.value("exclude", Json::array());
  const auto bars_of = [&](const char* metric) {
    std::vector<Bar> bars;
    const auto figures = metrics.value(metric, Json::object());
    for (const auto& [name, value] : figures.items()) {
      const bool is_left = std::find(left_in_float.begin(), left_in_float.end(), name) != left_in_float.end();
      bars.push_back({name + (is_left ? " (float)" : ""), value.is_number() ? value.get<double>() : INFINITY, is_left});
    }
    return bars;
  };
  const auto owner = owner_of(stage, report) + stage["use"].get<std::string>();
  return chart("Sparsity after " + owner, bars_of("layer_sparsity"), 1,
               [](double share) { return std::format("{:.1f}%", 100 * share); }) +
         chart("Bits for each weight after " + owner, bars_of("layer_bits"), 0,
               [](double bits) { return std::format("{:.2f}", bits); }) +
         chart("Error of each weight after " + owner, bars_of("layer_error"), 0,
               [](double error) { return std::format("{:.2g}", error); }) +
         chart("Sensitivity in " + owner, bars_of("sensitivity"), 0,
               [](double error) { return std::format("{:.2g}", error); });
}

}  // namespace

std::string report_page(const Json& report) {
  auto charts = time_chart(report);
  for (const auto& stage : report["stages"]) charts += layer_charts(stage, report);
  std::string warnings;
  for (const auto& warning : report["warnings"]) warnings += element("li", warning) + "\n";
  const auto outcome =
      std::format("{}, in {}", report["status"].get<std::string>(), format_duration(report["seconds"]));
  return page_head + element("title", report["name"]) + "\n<h1>" + element("span", report["name"]) +
         element("small", outcome) + "</h1>\n" +
         page_section("failure", "Failure", report["error"].is_null() ? "" : element("pre", report["error"])) +
         page_section("artifacts", "Artifacts", artifacts_table(report)) +
         page_section("sizes", "Accepted sizes", sizes_lists(report)) +
         page_section("warnings", "Warnings", warnings.empty() ? "" : "<ul>" + warnings + "</ul>") +
         page_section("stages", "Stages", charts.empty() ? "" : "<div class=\"charts\">" + charts + "</div>") +
         "</html>\n";
}

}  // namespace kiln
