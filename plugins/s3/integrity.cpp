#include "integrity.hpp"

#include <algorithm>
#include <iterator>
#include <sstream>

#include <aws/core/utils/HashingUtils.h>
#include <aws/core/utils/crypto/CRC32.h>
#include <aws/core/utils/crypto/CRC64.h>
#include <aws/core/utils/crypto/MD5.h>
#include <aws/core/utils/crypto/Sha1.h>
#include <aws/core/utils/crypto/Sha256.h>
#include <libdeflate.h>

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
  ByteBuffer (*digest)(std::istream&);
  std::string (*spell)(const ByteBuffer&) = HashingUtils::Base64Encode;

  std::string digits() const { return text.substr(0, text.find('-')); }
  int parts() const {
    constexpr long most = 10'000;
    const auto count = text.substr(std::min(digits().size() + 1, text.size()));
    return static_cast<int>(std::clamp(std::strtol(count.c_str(), nullptr, 10), 0L, most));
  }
};

template <class Hash>
ByteBuffer digest_by(std::istream& bytes) {
  return Hash().Calculate(bytes).GetResult();
}

/// Most tools upload with this one, for which the AWS SDK has only slow code on x86.
ByteBuffer crc32_of(std::istream& bytes) {
  std::uint32_t crc = 0;
  std::string chunk(std::size_t{1} << 16U, '\0');
  while (const auto size = bytes.read(chunk.data(), std::ssize(chunk)).gcount())
    crc = libdeflate_crc32(crc, chunk.data(), size);
  return crypto::ConvertToBuffer(crc);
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
  for (const Checksum& each : {Checksum{head.GetChecksumCRC64NVME(), digest_by<crypto::CRC64>},
                               {head.GetChecksumCRC32C(), digest_by<crypto::CRC32C>},
                               {head.GetChecksumCRC32(), crc32_of},
                               {head.GetChecksumSHA256(), digest_by<crypto::Sha256>},
                               {head.GetChecksumSHA1(), digest_by<crypto::Sha1>},
                               {md5_in(head), digest_by<crypto::MD5>, HashingUtils::HexEncode}}) {
    if (!each.text.empty()) return each;
  }
  return std::nullopt;
}

bool fits_parts(const std::filesystem::path& file, const std::vector<Piece>& parts, const Checksum& checksum) {
  if (std::ssize(parts) != checksum.parts() || parts.back().start + parts.back().size != file_size(file)) return false;
  std::vector<ByteBuffer> digests(parts.size());
  for_each_piece(parts, [&](std::size_t i) { digests[i] = checksum.digest(*open_piece(file, parts[i])); }, [](auto) {});
  std::stringstream joined;
  for (const auto& digest : digests)
    std::copy_n(digest.GetUnderlyingData(), digest.GetLength(), std::ostreambuf_iterator(joined));
  return checksum.spell(checksum.digest(joined)) == checksum.digits();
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
  if (checksum->parts() == 0) return checksum->spell(checksum->digest(*open_piece(file, {0, total}))) == checksum->text;

  // Nearly every tool makes parts of one size.
  if (const auto first = size_of_part(1); first > 0 && fits_parts(file, cut_up(total, first), *checksum)) return true;
  std::vector<Piece> parts;
  for (int number = 1; number <= checksum->parts(); ++number)
    parts.push_back({parts.empty() ? 0 : parts.back().start + parts.back().size, size_of_part(number)});
  // A store that ignores the number of a part tells nothing of their sizes.
  return (parts.size() > 1 && parts.front().size == total) || fits_parts(file, parts, *checksum);
}

}  // namespace kiln::s3
