#pragma once

// The values that checkpoints and data files hold.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <ATen/core/Tensor.h>

#include <kiln/support/literal.hpp>

namespace kiln {

/// A value stored in a checkpoint or data file. It is plain data: reading one runs nothing.
struct Datum {
  struct None {};
  struct Binary {
    std::string bytes;
  };
  struct Sequence {
    bool is_tuple = false;
    std::vector<Datum> items;
  };
  /// A dictionary, the attributes of an object, or the `state_dict` of a whole module.
  struct Mapping {
    enum class Kind : std::uint8_t { Dict, Counter, Object };
    Kind kind = Kind::Dict;
    std::string type;  ///< An object's Python class.
    std::vector<std::pair<Datum, Datum>> entries;
  };
  /// A value that PyTorch's safe loader knows by name, such as `torch.float16` or `torch.Size(...)`.
  struct Builtin {
    std::string name;
    std::vector<Datum> arguments;  ///< Empty if it is not called.
  };
  /// Something that only its Python code could restore.
  struct Opaque {
    std::string description;
    bool is_tensor = false;  ///< Whether it stands where a weight could.
  };

  using Variant = std::variant<None, bool, std::int64_t, double, std::string, Binary, at::Tensor, Sequence, Mapping,
                               Builtin, Opaque>;

  Datum() : value(None()) {}
  Datum(Variant content) : value(std::move(content)) {}

  Variant value;

  /// The content, if it is of that type. Otherwise null.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }

  /// The members of a mapping by key, or of a sequence by index.
  std::vector<std::pair<std::string, const Datum*>> members() const;

  /// The member at a dotted path, or null. Keys may have dots of their own.
  const Datum* find(std::string_view path) const;

  /// The member at a dotted path. `owner` names this value in the error.
  const Datum& at(std::string_view path, std::string_view owner) const;
};

/// A pipeline's value as a checkpoint would store it.
Datum to_datum(const Literal& literal);

/// Tensors in order, each with a dotted name.
using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

/// Every tensor in a value, in order, by its dotted path under `name`.
NamedTensors tensors_in(const Datum& datum, const std::string& name = {});

}  // namespace kiln
