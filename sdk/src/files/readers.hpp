#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include <kiln/data_files.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/mapped_file.hpp>
#include <kiln/support/store.hpp>

#include "files/allowance.hpp"
#include "files/zip.hpp"

namespace kiln {

/// The index of a distributed checkpoint, and that of its first rank where each has its own.
inline constexpr const char* whole_index = ".metadata";
inline constexpr const char* first_ranks_index = "__0.metadata";

enum class FileKind : std::uint8_t {
  TorchSave,
  LegacyTorchSave,
  Pickle,
  Safetensors,
  ShardIndex,
  Npy,
  Npz,
  TorchScript,
  Pt2,
};

/// Tells by content. Throws with the cause and the way out if it is none of these.
FileKind identify(const Bytes& file);

/// Any single file of data, by its content.
Datum read_data(const Bytes& file);

Datum read_torch_save(ZipArchive archive, Allowance& allowance);
/// A pickle whose tensors were stored without their data. Only their shapes and types mean anything.
Datum read_shapes(const Bytes& pickled);
Datum read_legacy(const Bytes& file, Allowance& allowance);
Datum read_plain_pickle(const Bytes& file, Allowance& allowance);
Datum read_safetensors(const Bytes& file);
Metadata read_safetensors_metadata(const Bytes& file);
/// NumPy aligns nothing in an .npz, so its arrays are copied unless they must stay mapped: see `TensorLayout`.
Datum read_npy(const Bytes& file, bool stays_mapped = false);
Datum read_npz(const ZipArchive& archive, bool stays_mapped = false);

/// Whether a file, or a folder or any file in it, has changed so lately that its writer may only have paused.
bool may_be_written(const std::filesystem::path& path);

/// Runs a reader, and names the file in its errors.
template <class Reader>
auto reading(const std::filesystem::path& path, const Reader& reader) {
  try {
    return reader();
  } catch (const StoreError&) {
    throw;
  } catch (const UnknownOperator& error) {
    throw UnknownOperator("cannot read " + display(path) + ": " + error.what());
  } catch (const std::exception& error) {
    if (status_of(error) == Status::TryLater && !may_be_written(path))
      throw Error("cannot read " + display(path) + ": it is truncated, and has not changed for an hour",
                  "copy or save it again");
    const auto* hint = dynamic_cast<const Error*>(&error) ? "" : "if the file is damaged, copy or save it again";
    throw Error("cannot read " + display(path) + ": " + explain(error), hint, status_of(error));
  }
}

}  // namespace kiln
