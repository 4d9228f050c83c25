#include <charconv>

#include "files/cursor.hpp"
#include "files/readers.hpp"
#include "files/stored_tensor.hpp"

namespace kiln {
namespace {

Error damaged_header() { return Error("its NumPy header is damaged", "save the array again"); }

/// The text from a key's value on. The header is a Python literal with three sorted keys, and the first
/// may hold field names like the others.
std::string_view value_of(std::string_view header, std::string_view key) {
  const auto start =
      header.find_first_not_of(": ", header.find(':', key == "descr" ? header.find(key) : header.rfind(key)));
  if (start == std::string_view::npos) throw damaged_header();
  return header.substr(start);
}

std::vector<std::int64_t> parse_shape(std::string_view text) {
  if (!text.starts_with('(')) throw damaged_header();
  std::vector<std::int64_t> shape;
  for (const auto& part : split(text.substr(1, text.find(')') - 1), ',')) {
    const auto start = part.find_first_not_of(' ');
    if (start == std::string::npos) continue;
    if (std::from_chars(&part[start], part.data() + part.size(), shape.emplace_back()).ec != std::errc()) {
      throw damaged_header();
    }
  }
  return shape;
}

}  // namespace

Datum read_npy(const Bytes& file, bool stays_mapped) {
  Cursor cursor(file.view, 6);
  const bool is_version_1 = cursor.take(2).front() == 1;
  const auto header = is_version_1 ? cursor.counted<std::uint16_t>() : cursor.counted<std::uint32_t>();
  const auto quoted_type = value_of(header, "descr").substr(1);
  const auto type = quoted_type.substr(0, quoted_type.find_first_of("'\""));
  const auto array =
      numpy_array({cursor.take(cursor.remaining()), file.owner}, type, parse_shape(value_of(header, "shape")),
                  value_of(header, "fortran_order").starts_with("True"), stays_mapped);
  return array ? Datum{*array} : Datum{Datum::Opaque{"a NumPy array of text, records or objects"}};
}

Datum read_npz(const ZipArchive& archive, bool stays_mapped) {
  constexpr std::string_view extension = ".npy";
  Datum::Mapping arrays;
  for (const auto& name : archive.names()) {
    if (!name.ends_with(extension)) continue;
    arrays.entries.emplace_back(Datum{name.substr(0, name.size() - extension.size())},
                                read_npy(archive.read(name), stays_mapped));
  }
  return {std::move(arrays)};
}

}  // namespace kiln
