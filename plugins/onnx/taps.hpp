#pragma once

// Shows the values by which an exported graph takes its decisions.

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "emit/session.hpp"
#include "export.hpp"

namespace kiln::onnx {

/// A copy of the file in which a tap reads each of those values. All else in it is the graph that is published.
class TappedCopy {
 public:
  using Open = std::function<std::shared_ptr<const Session>(const std::filesystem::path&)>;
  TappedCopy(const Export& exported, const Open& open);

  const Session& session() const { return *session_; }
  /// Those of the session's last run.
  decltype(Transcript::decisions) take_decisions() const;

 private:
  std::map<std::string, std::vector<Names>> values_;  ///< Laid out as the decisions are.
  std::shared_ptr<const Session> session_;
};

}  // namespace kiln::onnx
