#include "integrity.hpp"

#include <algorithm>
#include <span>

#include <aws/core/utils/HashingUtils.h>
#include <aws/core/utils/crypto/CRC32.h>
#include <aws/core/utils/crypto/CRC64.h>
#include <aws/core/utils/crypto/MD5.h>
#include <aws/core/utils/crypto/Sha1.h>
#include <aws/core/utils/crypto/Sha256.h>

#include <kiln/support/mapped_file.hpp>

#include "pieces.hpp"

namespace kiln::s3 {
namespace {

namespace crypto = Aws::Utils::Crypto;
using Aws::Utils::ByteBuffer;
using Aws::Utils::HashingUtils;

/// A digest of an object. That of one which came in parts may be the digest of their digests, followed by `-COUNT`.
struct Checksum {
  std::string text;
  std::unique_ptr<crypto::Hash> (*new_hash)();
  std::string (*spell)(const ByteBuffer&) = HashingUtils::Base64Encode;

  std::string digits() const { return text.substr(0, text.find('-')); }
  int parts() const {
    constexpr long most = 10'000;
    const auto count = text.substr(std::min(digits().size() + 1, text.size()));
    return static_cast<int>(std::clamp(std::strtol(count.c_str(), nullptr, 10), 0L, most));
  }
};

template <class Hash>
std::unique_ptr<crypto::Hash> new_hash() {
  return std::make_unique<Hash>();
}

/// The ETag is made with MD5, unless the object is encrypted with a key of KMS or of the customer.
std::string md5_in(const Head& head) {
  using enum Aws::S3::Model::ServerSideEncryption;
  const auto encryption = head.GetServerSideEncryption();
  auto etag = head.GetETag();
  std::erase(etag, '"');
  const bool is_md5 = std::min(etag.find_first_not_of("0123456789abcdef"), etag.size()) == 32;
  return is_md5 && (encryption == NOT_SET || encryption == AES256) && head.GetSSECustomerAlgorithm().empty() ? etag
                                                                                                             : "";
}

std::optional<Checksum> quickest_checksum(const Head& head) {
  for (const Checksum& each : {Checksum{head.GetChecksumCRC64NVME(), new_hash<crypto::CRC64>},
                               {head.GetChecksumCRC32C(), new_hash<crypto::CRC32C>},
                               {head.GetChecksumCRC32(), new_hash<crypto::CRC32>},
                               {head.GetChecksumSHA256(), new_hash<crypto::Sha256>},
                               {head.GetChecksumSHA1(), new_hash<crypto::Sha1>},
                               {md5_in(head), new_hash<crypto::MD5>, HashingUtils::HexEncode}}) {
    if (!each.text.empty()) return each;
  }
  return std::nullopt;
}

ByteBuffer digest_of(const std::filesystem::path& file, Piece part, const Checksum& checksum) {
  const auto hash = checksum.new_hash();
  for (const auto& [start, size] : cut_up(part.size, std::uint64_t{1} << 20U)) {
    auto bytes = read_piece(file, {part.start + start, size});
    hash->Update(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size());
  }
  return hash->GetHash().GetResult();
}

bool fits_parts(const std::filesystem::path& file, const std::vector<Piece>& parts, const Checksum& checksum) {
  if (std::ssize(parts) != checksum.parts() || parts.back().start + parts.back().size != file_size(file)) return false;
  std::vector<ByteBuffer> digests(parts.size());
  for_each_piece(parts, [&](std::size_t i) { digests[i] = digest_of(file, parts[i], checksum); }, [](auto) {});
  const auto hash = checksum.new_hash();
  for (auto& digest : digests) hash->Update(digest.GetUnderlyingData(), digest.GetLength());
  return checksum.spell(hash->GetHash().GetResult()) == checksum.digits();
}

}  // namespace

bool is_intact(const std::filesystem::path& file, const Head& head,
               const std::function<std::uint64_t(int)>& size_of_part) {
  // An object that was edited and then put back with its old metadata has only the store's own checksum.
  const auto& metadata = head.GetMetadata();
  if (metadata.contains(hash_entry) && content_hash(file) == metadata.at(hash_entry)) return true;
  const auto checksum = quickest_checksum(head);
  if (!checksum) return !metadata.contains(hash_entry);
  const auto total = file_size(file);
  if (checksum->parts() == 0) return checksum->spell(digest_of(file, {0, total}, *checksum)) == checksum->text;

  // Nearly every tool makes parts of one size.
  if (const auto first = size_of_part(1); first > 0 && fits_parts(file, cut_up(total, first), *checksum)) return true;
  std::vector<Piece> parts;
  for (int number = 1; number <= checksum->parts(); ++number)
    parts.push_back({parts.empty() ? 0 : parts.back().start + parts.back().size, size_of_part(number)});
  // A store that ignores the number of a part tells nothing of their sizes.
  return (parts.size() > 1 && parts.front().size == total) || fits_parts(file, parts, *checksum);
}

}  // namespace kiln::s3
