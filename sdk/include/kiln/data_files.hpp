#pragma once

// Reading and writing files of tensors: checkpoints, batches and shards.

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <kiln/files/datum.hpp>
#include <kiln/support/mapped_file.hpp>

namespace kiln {

/// Reads a checkpoint or a batch, whatever its name: `torch.save` in any version, safetensors, .npy, .npz, a folder
/// or index of shards, or a distributed checkpoint. Tensors are views of the mapped file wherever it stores them
/// plainly.
Datum read_data(const std::filesystem::path& file_or_folder, const FileOpener& open = map_file);

/// The same, but the arrays of an .npz stay mapped too, so it suits data that is larger than memory. Those arrays may
/// be misaligned: copy their bytes before computing with them.
Datum map_data(const std::filesystem::path& file_or_folder, const FileOpener& open);

/// The file that `read_data` starts from: the path itself, or the file or index of a folder.
std::filesystem::path weights_file(const std::filesystem::path& path, const FileOpener& open = map_file);

/// The files that `read_data` would open or look for besides the path itself, as far as they can be told.
std::vector<std::filesystem::path> files_behind(const std::filesystem::path& path);

/// Writes what `torch.load(weights_only=True)` opens, or names the entry that it could not open.
void write_torch_save(const std::filesystem::path& path, const Datum& datum);

/// Text that is stored along with a model, by its key.
using Metadata = std::map<std::string, std::string>;

/// The metadata of a safetensors file. Other kinds of file have none.
Metadata read_header(const Bytes& file);

/// Tied tensors are stored once, and their other names go in the metadata, as `safetensors.torch.save_model` does.
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors, Metadata metadata);

}  // namespace kiln
