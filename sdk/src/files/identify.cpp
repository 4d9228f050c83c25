#include <algorithm>

#include "files/cursor.hpp"
#include "files/readers.hpp"

namespace kiln {
namespace {

using namespace std::string_view_literals;

FileKind identify_zip(ZipArchive archive) {
  if (archive.enter_folder_of("archive_format") || archive.enter_folder_of("serialized_exported_program.json")) {
    return FileKind::Pt2;
  }
  if (archive.enter_folder_of("constants.pkl")) return FileKind::TorchScript;
  if (archive.enter_folder_of("data.pkl")) return FileKind::TorchSave;
  const auto names = archive.names();
  if (std::ranges::any_of(names, [](const auto& name) { return name.ends_with(".npy"); })) return FileKind::Npz;
  throw Error("it is a zip file that neither PyTorch nor NumPy wrote, holding " + list_names(names, 4),
              "unzip it and name the file inside");
}

bool is_safetensors(std::string_view file) {
  constexpr std::uint64_t longest_header = 100'000'000;
  const auto brace = file.find_first_not_of(" \t\r\n", 8);
  return brace != std::string_view::npos && file[brace] == '{' && Cursor(file).read<std::uint64_t>() <= longest_header;
}

}  // namespace

FileKind identify(const Bytes& file) {
  const auto start = file.view.substr(0, 512);
  if (start.empty()) {
    throw Error("it is empty: the file was truncated, or is still being written",
                "try again when the writer has finished, or copy the file again", Status::TryLater);
  }
  if (start.starts_with("PK\3\4")) return identify_zip(ZipArchive(file));
  if (start.starts_with("\x93NUMPY")) return FileKind::Npy;
  if (is_safetensors(start)) return FileKind::Safetensors;  // Its length may start like a pickle or a web page.
  if (start.starts_with('\x80')) {
    const bool has_magic =
        start.substr(0, 32).find("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") != std::string_view::npos;
    return has_magic ? FileKind::LegacyTorchSave : FileKind::Pickle;
  }

  const auto text = start.substr(std::min(start.size(), start.find_first_not_of("\xEF\xBB\xBF \t\r\n")));
  if (text.starts_with('{')) return FileKind::ShardIndex;
  if (text.starts_with("version https://git-lfs")) {
    throw Error("it is a Git LFS pointer, not the file that it stands for", "run `git lfs pull` in its repository");
  }
  if (text.starts_with('<')) {
    throw Error("it is an HTML or XML page, such as a failed download leaves", "download the file again");
  }
  if (start.starts_with("\x1f\x8b")) throw Error("it is compressed with gzip", "decompress it first");
  if (start.size() > 262 && start.substr(257).starts_with("ustar")) {
    throw Error("it is a tar archive",
                "unpack it or, if a very early PyTorch wrote it, load it there and save it again");
  }
  if (start.size() <= 8 && (start.starts_with('P') || start.ends_with("\0"sv))) throw CutShort();
  throw Error("it is no torch.save, safetensors, NumPy, TorchScript or .pt2 file");
}

}  // namespace kiln
