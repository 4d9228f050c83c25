#pragma once

// Telling that two files are the same but for their weights, and that each has exactly the weights of its model.

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include <kiln/model/model.hpp>

namespace kiln {

/// A hash of a file in which a weight's name stands for its bytes. That holds only for bytes which equal those of the
/// model, so a wrong weight, or any value that was computed from the weights, changes the hash.
class GraphHash {
 public:
  explicit GraphHash(const Model& model);

  /// What stands in the hash for bytes that may be a weight, or a part of an encoded one.
  std::string token_of(std::string_view bytes) const;
  /// The same for a tensor of any layout.
  std::string token_of(const at::Tensor& tensor) const;

  /// Adds a token, or anything else as it is.
  void add(std::string_view text);
  /// Adds the text for each index below `count`, and works those out on all cores.
  void add_each(std::size_t count, const std::function<std::string(std::size_t)>& text_at);
  /// Adds a zip of PyTorch's whose checksums have been checked, without its extra files.
  void add_archive(const Bytes& file);

  std::string finish() const { return text_hash(hashes_); }

 private:
  struct Known {
    std::string name;
    at::Tensor tensor;
  };

  void know(const std::string& name, const at::Tensor& tensor);
  Known* find_known(std::string_view bytes) const;
  std::string tokens_of_pickle(std::string_view pickle) const;

  std::multimap<std::string, std::unique_ptr<Known>> by_start_;
  std::string hashes_;
};

}  // namespace kiln
