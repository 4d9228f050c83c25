#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <kiln/model/model.hpp>

#include "files/zip.hpp"
#include "model/size_limits.hpp"

namespace kiln {

/// What `kiln capture` stores in a model file because the file would lose it. docs/python.md describes the format.
struct CaptureRecord {
  std::map<std::string, std::string> layer_types;
  std::set<std::string> non_persistent_buffers;
  Names methods;
  std::map<std::string, std::vector<RecordedInput>> inputs;  ///< By method.
  std::map<std::string, SizeLimits> size_limits;             ///< By method.
};

/// The files that were saved along with a TorchScript module or an exported program.
std::map<std::string, Bytes> extra_files(const ZipArchive& archive);
bool is_part_of_record(const std::string& extra_file);

/// Nothing if the file was made in another way.
std::optional<CaptureRecord> read_capture_record(const ZipArchive& archive);

}  // namespace kiln
