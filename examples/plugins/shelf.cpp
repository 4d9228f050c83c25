// A store: `shelf://a/b` is the file `shelf/a/b` in the working directory. It suits one run at a time.
#include <kiln/store.hpp>
#include <kiln/support/mapped_file.hpp>

namespace {

namespace fs = std::filesystem;

fs::path file_of(const std::string& key) { return "shelf/" + key; }

class Shelf final : public kiln::Store {
 public:
  std::optional<Object> find(const std::string& key) override {
    const auto file = file_of(key);
    if (!fs::is_regular_file(file)) return std::nullopt;
    const auto hash = kiln::content_hash(file);
    return Object{hash, fs::file_size(file), std::chrono::file_clock::to_sys(fs::last_write_time(file)), hash};
  }

  Listing list(const std::string& key) override {
    Listing listing;
    for (const auto& entry : kiln::places::entries(file_of(key))) {
      const std::string name = entry.filename();
      if (const auto object = find(fs::path(key) / name)) {
        listing.objects[name] = *object;
      } else if (!fs::is_empty(entry)) {
        listing.folders.insert(name);
      }
    }
    return listing;
  }

  bool download(const std::string& key, const Object& object, const fs::path& file, const Progress& progress) override {
    fs::copy_file(file_of(key), file, fs::copy_options::overwrite_existing);
    progress(object.size);
    return kiln::content_hash(file) == object.identity;
  }

  std::optional<Object> upload(const Upload& upload) override {
    upload.confirm();
    if (upload.replaces && *upload.replaces != find(upload.key).value_or(Object()).identity) return std::nullopt;
    fs::create_directories(file_of(upload.key).parent_path());
    fs::copy_file(upload.file, file_of(".part"), fs::copy_options::overwrite_existing);
    fs::rename(file_of(".part"), file_of(upload.key));
    return find(upload.key);
  }

  void remove(const std::string& key) override { fs::remove(file_of(key)); }
};

}  // namespace

KILN_STORE(Shelf, "shelf")
