#include <array>
#include <format>
#include <vector>

#define XXH_INLINE_ALL
#include <openssl/evp.h>
#include <xxhash.h>

#include <kiln/mapped_file.hpp>

#include "descriptor.hpp"

namespace kiln {
namespace {

void for_each_piece(const std::filesystem::path& path, const std::function<void(const char*, std::size_t)>& consume) {
  const Descriptor file(path);
  std::vector<char> piece(std::size_t{256} * 1024);
  while (const auto size = ::read(file.number(), piece.data(), piece.size())) {
    if (size < 0) throw file_error("read", path);
    consume(piece.data(), static_cast<std::size_t>(size));
  }
}

std::string digits_of(XXH128_hash_t hash) { return std::format("{:016x}{:016x}", hash.high64, hash.low64); }

}  // namespace

std::string text_hash(std::string_view text) { return digits_of(XXH3_128bits(text.data(), text.size())); }

std::string content_hash(const std::filesystem::path& path) {
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  for_each_piece(path, [&](const char* data, std::size_t size) { XXH3_128bits_update(&state, data, size); });
  return "xxh128:" + digits_of(XXH3_128bits_digest(&state));
}

std::string sha256(const std::filesystem::path& path) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!state || EVP_DigestInit(state.get(), EVP_sha256()) != 1) throw Error("OpenSSL offers no SHA-256");
  for_each_piece(path, [&](const char* data, std::size_t size) { EVP_DigestUpdate(state.get(), data, size); });
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal(state.get(), digest.data(), nullptr);
  std::string hex;
  for (const auto byte : digest) hex += std::format("{:02x}", byte);
  return hex;
}

}  // namespace kiln
