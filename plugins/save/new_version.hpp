#pragma once

#include "destination.hpp"
#include "ledger.hpp"
#include "versions.hpp"

namespace kiln::save {

/// Makes what is staged the next version in a model's folder, unless the latest has the same bytes.
class NewVersion {
 public:
  NewVersion(const Destination& destination, const Context& context, Staging& staging);

  /// Returns the folder of the version.
  std::filesystem::path publish(const Settings& settings);

  std::uint64_t number() const { return number_; }
  const Ledger& ledger() const { return ledger_; }

 private:
  std::filesystem::path folder_of(std::uint64_t number) const { return model_folder_ / std::to_string(number); }
  std::uint64_t free_number() const;
  void claim(const Settings& settings);
  void put(const std::filesystem::path& file, const std::string& text) const;
  void move_in();
  void upload() const;
  void require_turn() const;
  void depend_on_absence_of(std::uint64_t number) const;

  const Destination& destination_;
  const Context& context_;
  Staging& staging_;
  std::filesystem::path model_folder_ = destination_.path.parent_path();
  bool is_remote_ = places::is_remote(model_folder_);
  Versions versions_{destination_.path};
  Ledger ledger_ = Ledger::read(model_folder_, context_);
  bool is_new_;
  std::uint64_t number_;
};

}  // namespace kiln::save
