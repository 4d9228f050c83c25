#pragma once

// Telling that two files are the same but for their weights, and that each has exactly the weights of its model.

#include <map>
#include <string>
#include <string_view>

#include <kiln/model/model.hpp>

namespace kiln {

/// A hash of a file in which a weight's name stands for its bytes. That holds only for bytes which equal those of the
/// model, so a wrong weight, or any value that was computed from the weights, changes the hash.
class GraphHash {
 public:
  explicit GraphHash(const Model& model);

  /// Adds something as it is.
  void add(std::string_view text);
  /// Adds what may be a weight, or a part of an encoded one.
  void add_data(std::string_view bytes);
  /// The same for a tensor of any layout.
  void add_data(const at::Tensor& tensor);
  /// Adds a zip of PyTorch's whose checksums have been checked, without its extra files.
  void add_archive(const Bytes& file);

  std::string finish() const { return text_hash(hashes_); }

 private:
  struct Known {
    std::string name;
    at::Tensor tensor;
  };

  void know(const std::string& name, const at::Tensor& tensor);
  Known* find_known(std::string_view bytes);
  void add_pickle(std::string_view pickle);

  std::multimap<std::string, Known> by_start_;
  std::string hashes_;
};

}  // namespace kiln
