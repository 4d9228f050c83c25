#include <random>

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include <kiln/data_files.hpp>
#include <kiln/staging.hpp>
#include <kiln/support/tensors.hpp>

#include "files/readers.hpp"
#include "files/stored_tensor.hpp"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

class Files : public testing::Test {
 protected:
  fs::path file() const { return scratch_.main_file(); }
  std::size_t below(std::size_t end) { return std::uniform_int_distribution<std::size_t>(0, end - 1)(random_); }

  NamedTensors random_tensors() {
    static const std::vector dtypes{at::kFloat, at::kHalf,   at::kBFloat16, at::kLong,
                                    at::kBool,  at::kUInt16, at::kDouble};
    NamedTensors tensors;
    for (const auto* name : {"a", "b.weight", "b.ü"}) {
      std::vector<std::int64_t> shape(below(4));
      for (auto& size : shape) size = static_cast<std::int64_t>(below(4));
      const auto tensor = (at::rand(shape) * 9).to(dtypes[below(dtypes.size())]);
      tensors.emplace_back(name, tensor.dim() > 1 && below(2) == 0 ? tensor.transpose(0, 1) : tensor);
    }
    return tensors;
  }

  void write(const NamedTensors& tensors, bool as_safetensors) const {
    Datum::Mapping mapping;
    for (const auto& [name, tensor] : tensors) mapping.entries.emplace_back(Datum{name}, Datum{tensor});
    if (as_safetensors) {
      write_safetensors(file(), tensors, {});
    } else {
      write_torch_save(file(), {mapping});
    }
  }

 private:
  Staging scratch_{fs::path(testing::TempDir()) / "file"};
  std::mt19937 random_{7};  // NOLINT(*-msc32-c,*-msc51-cpp,bugprone-random-generator-seed): repeatable on purpose
};

TEST_F(Files, ReadBackWhatWasWritten) {
  for (int trial = 0; trial < 100; ++trial) {
    const auto tensors = random_tensors();
    write(tensors, trial % 2 == 0);
    const auto read = read_data(file());
    for (const auto& [name, tensor] : tensors)
      ASSERT_TRUE(same_bits(*read.at(name, "").as<at::Tensor>(), tensor)) << describe(tensor);
  }
}

TEST_F(Files, MapStoredWeights) {
  for (const bool as_safetensors : {true, false}) {
    write({{"w", at::ones({64})}}, as_safetensors);
    const auto bytes = map_file(file());
    const auto weight = bytes_of(*read_data(bytes).at("w", "").as<at::Tensor>());
    EXPECT_TRUE(bytes.view.begin() <= weight.begin() && weight.end() <= bytes.view.end());
  }
}

TEST_F(Files, KeepTiesWhereverTheStorageLies) {
  for (const auto dtype : {at::kFloat, at::kUInt16}) {
    const auto weight = at::arange(6).to(dtype);
    write({{"a", weight}, {"b", weight}}, false);
    const std::string whole(map_file(file()).view);
    const auto unaligned = read_data(Bytes::owning(" " + whole).slice(1, whole.size()));
    const auto* first = unaligned.at("a", "").as<at::Tensor>();
    EXPECT_TRUE(same_bits(*first, weight));
    EXPECT_EQ(first->const_data_ptr(), unaligned.at("b", "").as<at::Tensor>()->const_data_ptr());
  }
}

TEST_F(Files, NeverGiveOtherWeightsAfterAByteOfAZipChanges) {
  const auto weight = at::arange(40, at::kFloat);
  write({{"w", weight}}, false);
  const std::string whole(map_file(file()).view);
  std::size_t refused = 0;
  for (std::size_t place = 0; place < whole.size(); ++place) {
    auto damaged = whole;
    damaged[place] = static_cast<char>(damaged[place] + 1 + below(255));
    try {
      ASSERT_TRUE(same_bits(*read_data(Bytes::owning(damaged)).at("w", "").as<at::Tensor>(), weight)) << place;
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, weight.nbytes());
}

TEST_F(Files, NeverLoseAnEntryAfterAByteOfAZipChanges) {
  write({{"w", at::ones({1})}}, false);
  const std::string whole(map_file(file()).view);
  const auto names = ZipArchive(Bytes::owning(whole)).names();
  for (std::size_t place = 0; place < whole.size(); ++place) {
    auto damaged = whole;
    --damaged[place];
    try {
      ASSERT_THAT(ZipArchive(Bytes::owning(damaged)).names(), testing::UnorderedElementsAreArray(names)) << place;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is as good
    }
  }
}

TEST(StoredTensors, StayInsideTheirStorage) {
  const auto storage = Bytes::owning(std::string(24, '\0'));
  const auto view = [&](std::vector<std::int64_t> strides, std::int64_t offset) {
    return tensor_in(storage, {at::kFloat, {2, 3}, strides, offset});
  };
  EXPECT_EQ(view({3, 1}, 0).numel(), 6);
  EXPECT_EQ(view({0, 1}, 3).numel(), 6);
  EXPECT_THROW(view({3, 1}, 1), Error);
  EXPECT_THROW(view({3, -1}, 2), Error);
  EXPECT_THROW(view({std::int64_t{1} << 62U, 1}, 0), Error);
}

TEST(Pickles, ThatContainThemselvesEnd) {
  const auto list = read_data(Bytes::owning("\x80\x02]q\0h\0a."s));
  EXPECT_TRUE(list.at("0", "").as<Datum::Opaque>());
}

TEST(Pickles, ThatDoubleAtEachLevelAreRefused) {
  std::string pickle = "\x80\x02N";
  for (int level = 0; level < 100; ++level) pickle += "2\x86";
  EXPECT_THAT([&] { read_data(Bytes::owning(pickle + ".")); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("refer to each other")));
}

TEST(Pickles, RunAsInPython) {
  const auto number = [](const std::string& body, const char* path = "") {
    return *read_data(Bytes::owning("\x80\x02" + body + ".")).at(path, "").as<std::int64_t>();
  };
  EXPECT_EQ(number("I-8589934592\n"), -8589934592);
  EXPECT_EQ(number("K\7(0"), 7);             // POP removes a mark.
  EXPECT_EQ(number("K\1q\1K\2\x94h\1"), 2);  // MEMOIZE overwrites.
  EXPECT_THROW(number("K\1(\x85"), Error);   // A mark hides what is below it.
  EXPECT_EQ(number("ccollections\nOrderedDict\n]\x85RU\1kK\5s", "k"), 5);
}

TEST(Safetensors, HaveNoFractionsForSizes) {
  for (const auto* entry : {R"("shape":[1.5],"data_offsets":[0,1])", R"("shape":[1],"data_offsets":[0,1e99])"}) {
    const auto header = R"({"a":{"dtype":"U8",)"s + entry + "}}";
    const auto file = static_cast<char>(header.size()) + std::string(7, '\0') + header + "x";
    EXPECT_THAT([&] { read_data(Bytes::owning(file)); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("in place of an integer")));
  }
}

TEST(Npy, TakesNoFieldOfARecordForItsShape) {
  const auto header = "{'descr': [('shape', '<f4')], 'fortran_order': False, 'shape': (1,), }"s;
  const auto file = "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + "1234";
  EXPECT_TRUE(read_data(Bytes::owning(file)).as<Datum::Opaque>());
}

}  // namespace
}  // namespace kiln
