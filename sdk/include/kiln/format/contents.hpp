#pragma once

// A description of any model file, checkpoint or artifact.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <kiln/files/datum.hpp>
#include <kiln/model/model.hpp>

namespace kiln {

class Examples;

/// What a file holds, whatever its format. `kiln inspect` shows it, and `compatible` compares it.
struct Contents {
  /// An input or an output.
  struct Port {
    std::string name;
    std::string type;                             ///< A dtype, or the TorchScript type of what is no known tensor.
    std::optional<std::vector<Dimension>> shape;  ///< Missing where the file does not say.

    /// Its type and shape, such as "float32[batch, 3]".
    std::string describe() const;
  };
  /// One way to call the file.
  struct Method {
    std::string name;
    std::vector<Port> inputs;
    std::vector<Port> outputs;  ///< Empty where the file does not say.
    Names accepts;              ///< Its `accepted_sizes`, likewise.
  };

  std::string format;
  std::vector<Method> methods;
  std::vector<Layer> layers;
  NamedTensors weights;
  std::map<std::string, std::int64_t> operators;
  Literal::Table entries;  ///< All else, such as an epoch or metadata.
};

/// Reads any file that kiln reads, or that a `Format` can inspect.
Contents contents_of(const std::filesystem::path& path);

/// The extra file in which TorchScript and .pt2 artifacts keep the ports that they were verified with.
inline constexpr const char* signature_file = "kiln-signature.json";

/// The content of that file. `method` is the name of the examples' entry point in the artifact.
std::string signature_text(const std::string& method, const Model& model, const Examples& examples);

}  // namespace kiln
