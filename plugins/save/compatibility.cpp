#include "compatibility.hpp"

#include <algorithm>
#include <format>

namespace kiln::save {
namespace {

using Port = Contents::Port;

Names names_of(const std::vector<Port>& ports) {
  Names names;
  for (const auto& port : ports) names.push_back(port.name);
  return names;
}

/// The name of a dynamic axis is nothing that a caller depends on.
bool is_same_size(const Dimension& a, const Dimension& b) {
  return a.axis.empty() == b.axis.empty() && (!a.axis.empty() || a.offset == b.offset);
}

void compare_ports(const std::string& side, const std::vector<Port>& old, const std::vector<Port>& now,
                   Names& changes) {
  if (names_of(old) != names_of(now)) {
    changes.push_back(
        std::format("the {}s were {}, and would be {}", side, list_names(names_of(old)), list_names(names_of(now))));
    return;
  }
  for (std::size_t i = 0; i < old.size(); ++i) {
    const bool has_shapes = old[i].shape && now[i].shape;
    if (old[i].type == now[i].type && (!has_shapes || std::ranges::equal(*old[i].shape, *now[i].shape, is_same_size)))
      continue;
    changes.push_back(
        std::format("the {} `{}` was {}, and would be {}", side, old[i].name, old[i].describe(), now[i].describe()));
  }
}

std::vector<Port> weights_as_ports(const Contents& contents) {
  std::vector<Port> ports;
  for (const auto& [name, tensor] : contents.weights) ports.push_back({name, describe(tensor)});
  std::ranges::sort(ports, {}, &Port::name);
  return ports;
}

/// A file that does not say what it gives is asked, on the new file's examples.
void compare_by_running(const Context& context, const Artifact& old, const Contents::Method& method, Names& changes) {
  Names was;
  for (const auto& port : method.inputs) was.push_back(port.name.substr(0, port.name.find('.')));
  was.erase(std::ranges::unique(was).begin(), was.end());
  Names now;
  for (const auto& argument : context.model().signature(context.entry_point())) now.push_back(argument.name());
  if (was != now) {
    changes.push_back(std::format("the inputs were {}, and would be {}", list_names(was), list_names(now)));
    return;
  }
  const auto ports_of = [](const c10::IValue& outputs) {
    std::vector<Port> ports;
    for (const auto& [name, leaf] : flatten(outputs))
      ports.push_back({name, leaf.isTensor() ? describe(leaf.toTensor()) : leaf.tagKind()});
    return ports;
  };
  for (const auto& example : context.examples().all()) {
    try {
      compare_ports("output", ports_of(old.run(context.model().arguments(example))),
                    ports_of(context.reference().run(example)), changes);
    } catch (const std::exception& error) {
      changes.push_back(std::format("it fails on the new inputs {}: {}", example.where(), explain(error)));
    }
    if (!changes.empty()) return;
  }
}

[[noreturn]] void refuse(const std::filesystem::path& published, const Names& changes) {
  throw VerificationError(
      std::format("the new file is not compatible with {}:\n    {}", display(published), join(changes, "\n    ")),
      "if its callers are ready for that, publish it once with `compatible = false`");
}

}  // namespace

void require_compatible(Context& context, const Format& format, const SaveOptions& options, Published& predecessor,
                        const std::filesystem::path& staged) {
  if (!predecessor.path()) return;
  const auto& name = *predecessor.path();
  const auto published = predecessor.on_disk();
  const auto now = contents_of(staged);
  // Callers may be using a file that only this user cannot open.
  if (!std::filesystem::is_directory(published)) map_file(published);
  Contents old;
  try {
    old = contents_of(published);
  } catch (const UnknownOperator&) {
    throw;  // Callers may have it.
  } catch (const Error& error) {
    context.warn(std::format("no caller can be using the file that this one succeeds: {}", error.what()));
    return;
  }

  Names changes;
  if (old.format != now.format) changes.push_back(std::format("it is {}, and would be {}", old.format, now.format));
  if (!format.runs()) compare_ports("weight", weights_as_ports(old), weights_as_ports(now), changes);
  if (!changes.empty()) refuse(name, changes);
  for (const auto& method : old.methods) {
    const auto same = std::ranges::find(now.methods, method.name, &Contents::Method::name);
    if (same == now.methods.end()) {
      changes.push_back(std::format("the method `{}` would be gone", method.name));
    } else if (method.outputs.empty() && !same->outputs.empty()) {
      compare_by_running(context, *format.reopen(context, options, published), method, changes);
    } else if (method.outputs.empty() == same->outputs.empty()) {
      compare_ports("input", method.inputs, same->inputs, changes);
      compare_ports("output", method.outputs, same->outputs, changes);
    }
  }
  if (!changes.empty()) refuse(name, changes);
}

}  // namespace kiln::save
