#include "document/variables.hpp"

#include <gmock/gmock.h>

#include <kiln/support/error.hpp>

namespace kiln {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Setting value_of(const std::string& expression, const Names& assignments = {}) {
  const auto text = "x = " + expression + R"(
      [vars]
      run = "logs"
      file = "${run}/best"
      amount = 0.5
      layers = ["a"]
      on = false)";
  Diagnostics diagnostics("p.toml", text);
  auto document = parse_document(text, diagnostics);
  Variables(document, assignments, ".", diagnostics).substitute_document(document);
  diagnostics.throw_if_any();
  return *document.find("x");
}

std::string shown(const std::string& expression, const Names& assignments = {}) {
  return to_string(value_of(expression, assignments).literal());
}

TEST(Variables, KeepTheirTypeOnlyWhenAlone) {
  EXPECT_EQ(shown(R"(["${amount}", "${on}", "${layers}"])"), R"([0.5, false, ["a"]])");
  EXPECT_EQ(shown(R"("${file}-${amount}")"), R"("logs/best-0.5")");
}

TEST(Documents, WithTextThatTheTomlLibraryDoesNotExpectAreInvalid) {
  for (const auto* text : {"[=]", "[[.", "é = 1", "a = 1é"}) {
    Diagnostics diagnostics("p.toml", text);
    EXPECT_THAT([&] { parse_document(text, diagnostics); }, ThrowsMessage<Error>(HasSubstr("invalid TOML")));
  }
}

TEST(Variables, LeaveOtherDollarsAlone) { EXPECT_EQ(shown(R"("$$5 $x $${run}")"), R"("$5 $x ${run}")"); }

TEST(Variables, TakeTheTypeOfTheirDefaultFromTheCommandLine) {
  EXPECT_EQ(shown(R"(["${amount}", "${on}", "${run}"])", {"amount=1", "on=true", "run=7"}), R"([1.0, true, "7"])");
  EXPECT_EQ(shown(R"("${file}")", {"run=${x}=y"}), R"("${x}=y/best")");
  EXPECT_THAT([] { shown("1", {"on=yes"}); }, ThrowsMessage<Error>(HasSubstr("is not a boolean")));
  EXPECT_THAT([] { shown("1", {"rum=x"}); }, ThrowsMessage<Error>(HasSubstr("did you mean `run`?")));
}

TEST(Variables, RememberWhetherTextBeginsWithACommandLineValue) {
  EXPECT_TRUE(value_of(R"("${file}.pth")", {"run=here"}).is_from_command_line);
  EXPECT_FALSE(value_of(R"("out/${run}")", {"run=here"}).is_from_command_line);
  EXPECT_FALSE(value_of(R"("${file}.pth")").is_from_command_line);
}

}  // namespace
}  // namespace kiln
