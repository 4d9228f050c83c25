#pragma once

// Metrics of a detector, which score one image at a time.

#include <optional>
#include <string>

#include <kiln/kiln.hpp>

#include "bounded.hpp"

namespace kiln::evaluate {

/// Its outputs have a row for each detection: left, top, right, bottom, score and class. Its labels have one for each
/// object, with the columns that follow.
class DetectionMetric : public BoundedMetric {};

/// The columns of the labels, as `kiln data` stores them. Only the first five must be there.
namespace annotation {
enum Column : std::uint8_t { Class, Left, Top, Width, Height, IsCrowd, ImageWidth, ImageHeight };
}

/// Gives the metric the first image of a call. `chosen` names the output that has the detections, if the pipeline does.
void add_detections(Metric& metric, const c10::IValue& outputs, const at::Tensor& labels,
                    const std::optional<std::string>& chosen, const Context& context);

}  // namespace kiln::evaluate
