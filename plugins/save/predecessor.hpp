#pragma once

#include <memory>
#include <optional>

#include "destination.hpp"

namespace kiln::save {

/// The published artifact that a staged one would succeed.
class Published {
 public:
  Published(const Destination& destination, const Context& context, const Staging& staging)
      : destination_(destination), context_(context), staging_(staging) {}

  const std::optional<std::filesystem::path>& path() const { return path_; }
  /// Where a runtime can open it. One in a store is downloaded on the first call.
  std::filesystem::path on_disk();

  /// As `Candidate::predecessor`, for the context's entry point.
  std::optional<Predecessor> open(Context& context, const Format& format, const SaveOptions& options);

 private:
  Names files_to_copy(const std::filesystem::path& main_copy) const;
  void refuse_strangers() const;

  const Destination& destination_;
  const Context& context_;
  const Staging& staging_;
  std::optional<std::filesystem::path> path_ = destination_.predecessor();
  std::optional<Staging> copy_;
};

}  // namespace kiln::save
