#include "binding/model_file.hpp"

#include <kiln/contents.hpp>
#include <kiln/provenance.hpp>

#include "model/capture_record.hpp"

namespace kiln {

std::map<std::string, Bytes> binding::stored_along(const Bytes& model_file) {
  ZipArchive archive(model_file);
  for (const auto* marker : {"archive_format", "serialized_exported_program.json", "constants.pkl"}) {
    if (archive.enter_folder_of(marker)) break;
  }
  return extra_files(archive);
}

Metadata users_extra_files(const Bytes& model_file) {
  Metadata files;
  for (const auto& [name, content] : binding::stored_along(model_file)) {
    if (!is_part_of_record(name) && name != signature_file) files.emplace(name, content.view);
  }
  return files;
}

}  // namespace kiln
