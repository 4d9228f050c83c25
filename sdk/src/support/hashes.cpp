#include <array>
#include <format>
#include <thread>
#include <vector>

#define XXH_INLINE_ALL
#include <openssl/evp.h>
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

template <class Hash>
std::string hash_of(const std::filesystem::path& path) {
  Hash hash;
  if (std::filesystem::is_directory(path)) {
    for (const auto& file : files_in(path))
      hash.add(std::format("{}  {}\n", hash_of<Hash>(path / file), file.native()));
  } else {
    add_rest(Descriptor(path), path, hash);
  }
  return hash.finish();
}

}  // namespace

std::string text_hash(std::string_view text) { return digits_of(XXH3_128bits(text.data(), text.size())); }

std::string content_hash(const std::filesystem::path& path) { return hash_of<ContentHash>(path); }

Digests digests_of(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) return {content_hash(path), hash_of<Sha256>(path)};
  ContentHash quick;
  Sha256 sha;
  add_rest(Descriptor(path), path, quick, sha);
  return {quick.finish(), sha.finish()};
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
  return followed.finish() == content_hash(path) ? Digests{followed.finish(), sha.finish()} : digests_of(path);
}

}  // namespace kiln
