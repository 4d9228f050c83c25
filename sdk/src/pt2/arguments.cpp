// The literals and sizes of the export schema.
#include <charconv>
#include <format>
#include <utility>

#include <ATen/ATen.h>

#include <kiln/support/error.hpp>

#include "pt2/program.hpp"
#include "support/libtorch/dtypes.hpp"

namespace kiln::pt2 {
namespace {

double number_of(const json& value) {
  return value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>();  // "Infinity", "NaN"
}

/// Reads SymPy's spelling of sums and products, as in `Add(Mul(Integer(2), Symbol('s0', integer=True)), Integer(1))`.
class AffineParser {
 public:
  explicit AffineParser(std::string_view text) : rest_(text) {}

  std::optional<Dimension> term(int depth = 0) {
    if (skip("Integer(")) {
      Dimension constant;
      const auto digits = until(')');
      if (std::from_chars(digits.begin(), digits.end(), constant.offset).ec != std::errc()) return std::nullopt;
      return constant;
    }
    if (skip("Symbol('")) {
      Dimension symbol{.axis = std::string(until('\''))};
      until(')');
      return symbol;
    }
    const bool is_sum = skip("Add(");
    if ((!is_sum && !skip("Mul(")) || depth > 8) return std::nullopt;
    auto a = term(depth + 1);
    auto b = skip(", ") ? term(depth + 1) : std::nullopt;
    if (!a || !b || !skip(")")) return std::nullopt;
    if (a->axis.empty()) std::swap(a, b);
    if (!b->axis.empty() || b->offset == 0 || !is_small(*a) || !is_small(*b)) return std::nullopt;
    return is_sum ? Dimension{a->axis, a->scale, a->offset + b->offset}
                  : Dimension{a->axis, a->scale * b->offset, a->offset * b->offset};
  }

 private:
  static bool is_small(const Dimension& size) {
    return std::in_range<std::int32_t>(size.scale) && std::in_range<std::int32_t>(size.offset);
  }

  bool skip(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  std::string_view until(char end) {
    const auto text = rest_.substr(0, rest_.find(end));
    rest_.remove_prefix(std::min(rest_.size(), text.size() + 1));
    return text;
  }

  std::string_view rest_;
};

const json::object_t::value_type& only_member(const json& value) {
  if (!value.is_object() || value.empty())
    throw Error("its description of the program has a value of no kind", "export the model again");
  return *value.get_ref<const json::object_t&>().begin();
}

/// Whether the content is itself a name or a literal.
bool is_union(const std::string& tag) {
  return tag == "as_sym_int" || tag == "as_sym_float" || tag == "as_sym_bool" || tag == "as_optional_tensor";
}

}  // namespace

const std::string& tag_of(const json& value) { return only_member(value).first; }
const json& content_of(const json& value) { return only_member(value).second; }

std::optional<std::string> value_name(const json& argument) {
  const auto& tag = tag_of(argument);
  if (tag == "as_name") return content_of(argument);
  if (tag == "as_tensor") return content_of(argument).at("name");
  return is_union(tag) ? value_name(content_of(argument)) : std::nullopt;
}

std::optional<c10::IValue> literal_value(const json& argument) {
  const auto& tag = tag_of(argument);
  const json& content = content_of(argument);
  if (tag == "as_none") return c10::IValue();
  if (tag == "as_int") return content.get<std::int64_t>();
  if (tag == "as_float") return number_of(content);
  if (tag == "as_bool") return content.get<bool>();
  if (tag == "as_string") return content.get<std::string>();
  if (tag == "as_complex") return c10::complex<double>(number_of(content.at("real")), number_of(content.at("imag")));
  if (tag == "as_scalar_type") return dtype_of(content);
  if (tag == "as_memory_format") {
    using enum at::MemoryFormat;
    return std::array{Contiguous, ChannelsLast, ChannelsLast3d, Preserve}.at(content.get<std::size_t>() - 1);
  }
  if (tag == "as_layout") {
    using enum at::Layout;
    return std::array{Sparse, SparseCsr, SparseCsc, SparseBsr, SparseBsc, Mkldnn, Strided}.at(
        content.get<std::size_t>() - 1);
  }
  if (tag == "as_device") return c10::Device(content.at("type").get<std::string>());
  return is_union(tag) ? literal_value(content) : std::nullopt;
}

at::ScalarType dtype_of(const json& code) {
  if (const auto dtype = find_dtype(&DtypeSpelling::pt2, code.dump())) return *dtype;
  throw Error(std::format("it has a tensor of the unknown type {}", code.dump()));
}

std::int64_t size_hint(const json& size) {
  if (tag_of(size) == "as_int") return content_of(size);
  const json& hint = content_of(size).at("hint");
  return hint.is_null() ? 2 : content_of(hint).get<std::int64_t>();  // A size that depends on data has none.
}

std::optional<Dimension> affine_size(const json& size) {
  if (tag_of(size) == "as_int") return Dimension{.offset = content_of(size)};
  return AffineParser(content_of(size).at("expr_str").get_ref<const std::string&>()).term();
}

}  // namespace kiln::pt2
