#pragma once

// The options of `preprocess`.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <kiln/kiln.hpp>

namespace kiln::images {

using Numbers = std::vector<double>;

/// What is done to an image. A capture records these under the same names. An empty list leaves that step out.
struct Steps : Configurable {
  void declare(Declaration& stage) override;

  /// What is wrong with them, as an option, the cause and the way out.
  struct Problem {
    std::string option;
    std::string cause;
    std::string way_out;
  };
  std::optional<Problem> problem() const;

  Numbers resize;
  std::optional<std::int64_t> max_size;
  std::string interpolation = "bilinear";
  bool antialias = true;
  std::string resizer = "pillow";
  Numbers crop;
  std::string crop_rounding = "even";
  std::int64_t fill = 0;
  double scale = 1.0 / 255;
  Numbers mean;
  Numbers deviation;
  std::string model_channels = "RGB";
};

/// The images that the artifact takes.
struct RawImages {
  std::string input;
  std::string layout;
  bool is_cropped = false;

  /// TorchScript for the size of the dimension "H" or "W".
  std::string side(char letter) const { return input + ".size(" + std::to_string(layout.find(letter)) + ")"; }
};
inline constexpr Slot<RawImages> raw_images{"raw images"};

}  // namespace kiln::images
