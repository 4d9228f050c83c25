// Lowerings that give a detector wrong boxes. The variable KILN_TEST_FAULT chooses one.
#include <cstdlib>
#include <map>

#include <kiln/onnx.hpp>

namespace {

using namespace kiln::onnx;

Value suppressed(const Call& call, double extra_overlap) {
  const auto kept =
      emit("NonMaxSuppression",
           {unsqueeze(call.tensor("dets"), {0}), unsqueeze(call.tensor("scores"), {0, 1}), ints({1 << 20}),
            floats({static_cast<float>(call.constant<double>("iou_threshold") + extra_overlap)})});
  return take(with_shape(kept, {{}, {3}}), 1, 2);
}

Value shifted_regions(const Call& call) {
  const auto rois = call.tensor("rois");
  return emit("RoiAlign", {call.tensor("input"), narrow(rois, 1, 1, 4) + 0.25, cast(take(rois, 1, 0), Type::Int64)},
              {{"coordinate_transformation_mode", "output_half_pixel"},
               {"output_height", call.integer("pooled_height")},
               {"output_width", call.integer("pooled_width")},
               {"sampling_ratio", call.integer("sampling_ratio")},
               {"spatial_scale", call.constant<double>("spatial_scale")}});
}

/// Spoils the indices, and gives the values that belong to them.
Lowering top_with(const std::function<Value(const Value& indices, std::int64_t axis)>& spoil) {
  return [=](const Call& call) {
    const auto x = call.tensor("self");
    const auto axis = x.axis(call.integer("dim"));
    const auto indices = spoil(emit_several(2, "TopK", {x, vector_of({call.tensor("k")})}, {{"axis", axis}})[1], axis);
    return Values{gather(x, axis, indices), indices};
  };
}

class DetectorFaults final : public Lowerings {
 public:
  void add_to(Table& table) const override {
    const std::map<std::string, std::pair<const char*, Lowering>> faults{
        {"right", {"torchvision::nms", [](const Call& call) { return suppressed(call, 0); }}},
        {"overlaps", {"torchvision::nms", [](const Call& call) { return suppressed(call, 0.1); }}},
        {"drops a box",
         {"torchvision::nms",
          [](const Call& call) {
            const auto kept = suppressed(call, 0);
            return concat({slice(kept, 0, 0, 1), slice(kept, 0, 2, {})}, 0);
          }}},
        {"regions", {"torchvision::roi_align", shifted_regions}},
        {"one box",
         {"aten::exp",
          [](const Call& call) {
            const auto x = call.tensor("self");
            return exp(x) * where(positions(x, 0) == 3, 1.02, 1.0);
          }}},
        {"repeats", {"aten::topk", top_with([](const Value& top, std::int64_t axis) {
                       return take(top, axis, floor_divide(arange(top.size(axis)), 4));
                     })}},
        {"not the best", {"aten::topk", top_with([](const Value& top, std::int64_t axis) {
                            return expand(positions(top, axis), top.sizes());
                          })}},
        {"scores",
         {"aten::softmax.int",
          [](const Call& call) {
            return emit("Softmax", {call.tensor("self") * 0.99}, {{"axis", call.integer("dim")}});
          }}},
    };
    if (const char* chosen = std::getenv("KILN_TEST_FAULT"))
      table.add(faults.at(chosen).first, faults.at(chosen).second);
  }
};

}  // namespace

KILN_ONNX_LOWERINGS(DetectorFaults, "detector faults")
