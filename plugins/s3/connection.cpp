#include "connection.hpp"

#include <algorithm>
#include <format>

#include <aws/core/Aws.h>
#include <aws/core/auth/AWSCredentialsProvider.h>
#include <aws/core/client/DefaultRetryStrategy.h>

#include <kiln/support/text.hpp>

namespace kiln::s3 {
namespace {

/// From the environment, or else from the profile.
std::string setting(const char* variable, const char* name) {
  return Aws::Client::ClientConfiguration::LoadConfigFromEnvOrProfileCaseSensitive(
      variable, Aws::Auth::GetConfigProfileName(), name, {}, "", [](const char* text) { return text; });
}

/// libcurl would look where it was built, which an installed kiln does not have.
std::string trusted_certificates() {
  if (auto own = setting("AWS_CA_BUNDLE", "ca_bundle"); !own.empty()) return own;
  if (const char* own = std::getenv("SSL_CERT_FILE")) return own;
  for (const auto* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (std::filesystem::exists(file)) return file;
  }
  return {};
}

bool is_among(const std::string& name, const Names& names) { return std::ranges::count(names, name) > 0; }

}  // namespace

Location::Location(const std::string& whole)
    : bucket(whole.substr(0, whole.find('/'))), key(whole.substr(std::min(whole.size(), bucket.size() + 1))) {}

std::unique_ptr<Aws::S3::S3Client> connect() {
  Aws::SDKOptions options;
  options.httpOptions.installSigPipeHandler = true;
  Aws::InitAPI(options);

  Aws::S3::S3ClientConfiguration config;
  const char* for_s3 = std::getenv("AWS_ENDPOINT_URL_S3");
  config.endpointOverride = for_s3 ? for_s3 : setting("AWS_ENDPOINT_URL", "endpoint_url");
  config.useVirtualAddressing = config.endpointOverride.empty();  // A server of one's own has no name for each bucket.
  config.payloadSigningPolicy = Aws::Client::AWSAuthV4Signer::PayloadSigningPolicy::Never;
  // Uploads bring their checksum in a header. The SDK's own goes in a trailer, which some stores keep as content.
  config.checksumConfig.requestChecksumCalculation = Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED;
  config.caFile = trusted_certificates();
  config.allowSystemProxy = true;
  config.connectTimeoutMs = 5000;
  config.requestTimeoutMs = 20'000;  // Of silence, which the SDK would otherwise bear for ever.
  // Its default keeps on for half a minute, where a scheduler would try again anyway.
  if (setting("AWS_RETRY_MODE", "retry_mode").empty()) {
    const auto attempts = std::strtol(setting("AWS_MAX_ATTEMPTS", "max_attempts").c_str(), nullptr, 10);
    config.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(attempts > 0 ? attempts - 1 : 7);
  }
  return std::make_unique<Aws::S3::S3Client>(config);
}

bool wants_checks() {
  const auto chosen = setting("AWS_RESPONSE_CHECKSUM_VALIDATION", "response_checksum_validation");
  return Aws::Utils::StringUtils::ToLower(chosen.c_str()) != "when_required";
}

StoreError failure(const Aws::S3::S3Error& error, const Location& location, const char* action) {
  const auto& name = error.GetExceptionName();
  const int code = code_of(error);
  const auto bucket = "s3://" + location.bucket;
  const auto refusal = [](const std::string& cause, const std::string& way_out) {
    return StoreError(cause, way_out, Status::Invalid);
  };
  if (name == "NoSuchBucket")
    return refusal("the bucket " + bucket + " does not exist", "create it, or check its name and AWS_ENDPOINT_URL");
  if (is_among(name,
               {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "InvalidTokenId"})) {
    return refusal(std::format("the store of {} does not accept the credentials ({})", bucket, name),
                   "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile or role that is in use");
  }
  if (code == 301 || is_among(name, {"AuthorizationHeaderMalformed", "IllegalLocationConstraintException"}))
    return refusal("the bucket " + bucket + " is in another region", "set AWS_REGION to its region");
  if (name == "RequestTimeTooSkewed")
    return refusal("the store of " + bucket + " finds this machine's clock wrong", "set the clock");
  if (code == 401 || code == 403) {
    return refusal(std::format("access to {} is denied", bucket),
                   std::format("give credentials, as with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, that allow {} "
                               "and s3:ListBucket",
                               action));
  }
  const bool is_unreached = error.GetErrorType() == Aws::S3::S3Errors::NETWORK_CONNECTION;
  const auto detail = is_unreached ? error.GetMessage().substr(0, error.GetMessage().find(';'))
                                   : std::format("HTTP {}{}{}", code, name.empty() ? "" : ", ", name.substr(0, 64));
  const bool was_damaged = is_among(name, {"BadDigest", "XAmzContentSHA256Mismatch", "XAmzContentChecksumMismatch"});
  if (is_unreached || was_damaged || error.ShouldRetry() || code == 429 || (code >= 500 && code != 501)) {
    return StoreError(std::format("the store of {} is unavailable ({})", bucket, detail),
                      "try again later; if it stays so, check AWS_ENDPOINT_URL and the network", Status::TryLater);
  }
  return refusal(std::format("the store refuses {} on {} ({})", action, location.address(), detail),
                 "check the address and AWS_ENDPOINT_URL");
}

}  // namespace kiln::s3
