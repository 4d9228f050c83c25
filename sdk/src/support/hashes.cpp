#include <array>
#include <format>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#define XXH_INLINE_ALL
#include <openssl/evp.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <kiln/support/folders.hpp>
#include <kiln/support/mapped_file.hpp>

#include "descriptor.hpp"

namespace kiln {
namespace {

std::string digits_of(XXH128_hash_t hash) { return std::format("{:016x}{:016x}", hash.high64, hash.low64); }

class ContentHash {
 public:
  ContentHash() { XXH3_128bits_reset(&state_); }
  void add(std::string_view bytes) { XXH3_128bits_update(&state_, bytes.data(), bytes.size()); }
  std::string finish() const { return "xxh128:" + digits_of(XXH3_128bits_digest(&state_)); }

 private:
  XXH3_state_t state_{};
};

class Sha256 {
 public:
  Sha256() {
    if (!state_ || EVP_DigestInit(state_.get(), EVP_sha256()) != 1) throw Error("OpenSSL offers no SHA-256");
  }
  void add(std::string_view bytes) { EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size()); }
  std::string finish() {
    std::array<unsigned char, 32> digest{};
    EVP_DigestFinal(state_.get(), digest.data(), nullptr);
    std::string hex;
    for (const auto byte : digest) hex += std::format("{:02x}", byte);
    return hex;
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

/// Gives the hashes what lies between the file's position and its present end.
template <class... Hashes>
void add_rest(const Descriptor& file, const std::filesystem::path& path, Hashes&... hashes) {
  std::vector<char> piece(std::size_t{256} * 1024);
  while (const auto size = ::read(file.number(), piece.data(), piece.size())) {
    if (size < 0) throw file_error("read", path);
    (hashes.add({piece.data(), static_cast<std::size_t>(size)}), ...);
  }
}

/// `hash_of` gives that of one file.
template <class Hash>
std::string hash_of_folder(const std::filesystem::path& folder, const auto& hash_of) {
  Hash hash;
  for (const auto& file : files_in(folder)) hash.add(std::format("{}  {}\n", hash_of(folder / file), file.native()));
  return hash.finish();
}

/// The hashes of large files that this process has finished writing.
class FinalHashes {
 public:
  std::string find(const std::filesystem::path& file) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_stamp_.find(stamp_of(file));
    return found == by_stamp_.end() ? "" : found->second;
  }

  std::string keep(const std::filesystem::path& file, std::string hash) {
    const std::scoped_lock lock(mutex_);
    if (const auto stamp = stamp_of(file); !stamp.empty()) by_stamp_[stamp] = hash;
    return hash;
  }

 private:
  /// It outlasts a move. A small file has none, since another could take its inode within one tick of the clock.
  static std::string stamp_of(const std::filesystem::path& file) {
    constexpr off_t large = 8 << 20;
    struct stat status{};
    if (::stat(file.c_str(), &status) != 0 || status.st_size < large) return {};
    return std::format("{} {} {} {}.{}", status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec);
  }

  std::mutex mutex_;
  std::map<std::string, std::string> by_stamp_;
};

FinalHashes& final_hashes() {
  static FinalHashes hashes;
  return hashes;
}

}  // namespace

std::string text_hash(std::string_view text) { return digits_of(XXH3_128bits(text.data(), text.size())); }

std::string content_hash(const std::filesystem::path& path) {
  if (places::is_folder(path)) return hash_of_folder<ContentHash>(path, content_hash);
  if (places::is_remote(path)) return places::identity(path);
  ContentHash hash;
  add_rest(Descriptor(path), path, hash);
  return hash.finish();
}

std::string final_hash(const std::filesystem::path& path) {
  if (places::is_folder(path)) return hash_of_folder<ContentHash>(path, final_hash);
  const auto known = final_hashes().find(path);
  return known.empty() ? final_hashes().keep(path, content_hash(path)) : known;
}

Digests digests_of(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) {
    auto sha256 = hash_of_folder<Sha256>(path, [](const auto& file) { return digests_of(file).sha256; });
    return {final_hash(path), std::move(sha256)};
  }
  ContentHash quick;
  Sha256 sha;
  add_rest(Descriptor(path), path, quick, sha);
  return {final_hashes().keep(path, quick.finish()), sha.finish()};
}

Digests follow_digests(const std::filesystem::path& path, const std::stop_token& is_written) {
  constexpr std::chrono::milliseconds pause(1);
  ContentHash followed;
  Sha256 sha;
  while (!is_written.stop_requested() && !std::filesystem::exists(path)) std::this_thread::sleep_for(pause);
  const Descriptor file(path);
  for (; !is_written.stop_requested(); std::this_thread::sleep_for(pause)) add_rest(file, path, followed, sha);
  add_rest(file, path, followed, sha);
  // The quick hash tells whether the writer went back and changed anything.
  return followed.finish() == final_hash(path) ? Digests{followed.finish(), sha.finish()} : digests_of(path);
}

}  // namespace kiln
