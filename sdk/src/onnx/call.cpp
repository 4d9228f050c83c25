#include <algorithm>

#include <kiln/onnx/call.hpp>
#include <kiln/support/text.hpp>

namespace kiln::onnx {
namespace {

template <class T>
T known(const std::optional<T>& constant, std::string_view name) {
  if (!constant) throw Unsupported("ONNX needs its `" + std::string(name) + "` before the run, but it is computed");
  return *constant;
}

}  // namespace

const Argument* Call::find(std::string_view name) const {
  const auto found = std::ranges::find_if(arguments_, [&](const auto& argument) { return argument.first == name; });
  return found == arguments_.end() ? nullptr : &found->second;
}

bool Call::has(std::string_view name) const {
  const auto* value = std::get_if<Value>(find(name));
  return value ? value->exists() : find(name) != nullptr;
}

bool Call::has_list(std::string_view name) const { return std::get_if<Values>(find(name)) != nullptr; }

bool Call::has_text(std::string_view name) const { return std::get_if<std::string>(find(name)) != nullptr; }

Value Call::tensor(std::string_view name) const {
  const auto* value = std::get_if<Value>(find(name));
  if (!value || !value->exists()) throw Unsupported("it has no tensor or number `" + std::string(name) + "`");
  return *value;
}

Value Call::tensor_or(std::string_view name, const Value& otherwise) const {
  return has(name) ? tensor(name) : otherwise;
}

Values Call::list(std::string_view name) const {
  if (const auto* values = std::get_if<Values>(find(name))) return *values;
  return has(name) ? Values{tensor(name)} : Values();
}

template <>
double Call::constant(std::string_view name) const {
  return known(tensor(name).as_double(), name);
}

template <>
bool Call::constant(std::string_view name) const {
  return constant<double>(name) != 0;
}

template <>
std::int64_t Call::constant(std::string_view name) const {
  return known(tensor(name).as_int(), name);
}

template <>
std::string Call::constant(std::string_view name) const {
  const auto* text = std::get_if<std::string>(find(name));
  return known(text ? std::optional(*text) : std::nullopt, name);
}

template <>
Ints Call::constant(std::string_view name) const {
  Ints numbers;
  for (const auto& item : list(name)) numbers.push_back(known(item.as_int(), name));
  return numbers;
}

std::int64_t Call::integer(std::string_view name) const { return constant<std::int64_t>(name); }

bool Call::flag(std::string_view name) const { return constant_or(name, false); }

Ints Call::per_axis(std::string_view name, std::size_t count) const {
  auto numbers = constant<Ints>(name);
  if (numbers.size() == 1) numbers.assign(count, std::int64_t{numbers.front()});
  return numbers;
}

Type Call::dtype_or(Type otherwise) const { return has("dtype") ? from_dtype(integer("dtype")) : otherwise; }

Call Call::with(std::string_view name, Argument argument) const {
  Call changed = *this;
  auto found = std::ranges::find_if(changed.arguments_, [&](const auto& each) { return each.first == name; });
  if (found == changed.arguments_.end()) found = changed.arguments_.emplace(found, name, Value());
  found->second = std::move(argument);
  return changed;
}

void Table::add(std::string_view operators, const Lowering& lowering) {
  for (auto& name : entries_.emplace_back(split(operators, ' '), lowering).operators) {
    if (name.find("::") == std::string::npos) name.insert(0, "aten::");
    positions_[name] = entries_.size() - 1;
  }
}

const Lowering* Table::find(const std::string& key) const {
  const auto found = positions_.find(key);
  return found == positions_.end() ? nullptr : &entries_[found->second].lowering;
}

}  // namespace kiln::onnx
