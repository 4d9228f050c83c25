// LibTorch's own reader, compiler and unpickler, put together so that they take storages from the mapped file.
#include "model/mapped_module.hpp"

#include <bit>

#include <caffe2/serialize/read_adapter_interface.h>
#include <torch/csrc/jit/operator_upgraders/upgraders_entry.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/import_read.h>
#include <torch/csrc/jit/serialization/import_source.h>
#include <torch/csrc/jit/serialization/storage_context.h>

#include <kiln/parallel.hpp>

#include "files/stored_tensor.hpp"
#include "files/zip.hpp"
#include "model/source_map.hpp"

namespace kiln {
namespace {

namespace jit = torch::jit;
using Entries = std::map<std::string, Bytes>;

class BytesReader final : public caffe2::serialize::ReadAdapterInterface {
 public:
  explicit BytesReader(Bytes bytes) : bytes_(std::move(bytes)) {}

  std::size_t size() const override { return bytes_.view.size(); }
  std::size_t read(std::uint64_t position, void* buffer, std::size_t count, const char* /*what*/) const override {
    return bytes_.view.copy(static_cast<char*>(buffer), count, position);
  }

 private:
  Bytes bytes_;
};

std::shared_ptr<jit::Source> code_of(const Entries& entries, const std::string& package) {
  const auto name = "code/" + join(split(package, '.'), "/") + ".py";
  if (!entries.contains(name)) return nullptr;
  const auto origins = entries.find(name + ".debug_pkl");
  return std::make_shared<jit::Source>(entries.at(name).view, name, /*starting_line_no=*/1,
                                       origins == entries.end() ? nullptr : source_map(origins->second));
}

/// Each has the size of its entry, whatever the pickle claims.
std::shared_ptr<jit::DeserializationStorageContext> storages_in(const Entries& entries, const std::string& folder) {
  const auto storages = std::make_shared<jit::DeserializationStorageContext>();
  for (const auto& [name, bytes] : entries) {
    if (!name.starts_with(folder)) continue;
    const auto flat = tensor_in(bytes, {.dtype = at::kByte, .sizes = {std::ssize(bytes.view)}});
    const bool is_aligned = std::bit_cast<std::uintptr_t>(bytes.view.data()) % alignof(std::max_align_t) == 0;
    storages->addStorage(name.substr(folder.size()), (is_aligned ? flat : flat.clone()).storage());
  }
  return storages;
}

/// Restores a pickle's objects. Quantized layers pack their weights as they load, so those wait to go on all cores.
class ObjectLoader {
 public:
  using Object = c10::intrusive_ptr<c10::ivalue::Object>;

  Object operator()(const c10::StrongTypePtr& type, c10::IValue state) {
    const auto& declared = type.type_->expectRef<c10::ClassType>();
    if (declared.name().value().prefix() == "__torch__.torch.classes.quantized")
      return waiting_.emplace_back(c10::ivalue::Object::create(type, declared.numAttributes()), std::move(state)).first;
    if (declared.findMethod("__setstate__")) finish();  // It may use them.
    return jit::ObjLoaderFunc(type, std::move(state));
  }

  void finish() {
    const auto batch = std::exchange(waiting_, {});
    for_each_in_parallel(batch.size(), [&](std::size_t i) {
      const auto& [object, state] = batch[i];
      const auto loaded = jit::ObjLoaderFunc({object->compilation_unit(), object->type()}, state);
      for (std::size_t slot = 0; slot < loaded->slots().size(); ++slot) object->setSlot(slot, loaded->getSlot(slot));
    });
  }

 private:
  std::vector<std::pair<Object, c10::IValue>> waiting_;
};

}  // namespace

jit::Module map_module(const Bytes& file) {
  ZipArchive archive(file);
  archive.enter_folder_of("constants.pkl");
  const auto entries = archive.read_folder("");
  caffe2::serialize::PyTorchStreamReader reader(std::make_shared<BytesReader>(file));

  jit::populate_upgraders_graph_map();
  const auto unit = std::make_shared<jit::CompilationUnit>();
  std::vector<c10::IValue> constants;
  const jit::SourceImporter importer(
      unit, &constants, [&](const std::string& package) { return code_of(entries, package); }, reader.version());
  const auto type_named = [&](const c10::QualifiedName& name) {
    return c10::StrongTypePtr(unit, importer.loadType(name));
  };
  const auto unpickle = [&](const std::string& name) {
    ObjectLoader objects;
    auto root = jit::readArchiveAndTensors(name, "", "", type_named, std::ref(objects), c10::kCPU, reader,
                                           jit::Unpickler::defaultTypeParser, storages_in(entries, name + "/"));
    objects.finish();
    return root;
  };
  constants = unpickle("constants").toTuple()->elements().vec();
  return unpickle("data").toModule();
}

}  // namespace kiln
