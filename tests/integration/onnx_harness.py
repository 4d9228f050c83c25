"""Exports to ONNX, and judges the files in Python's ONNX Runtime against eager PyTorch."""

import re
from dataclasses import dataclass, field

import onnx
import onnxruntime
import torch
from harness import load, save, save_after, stage, target
from torch.utils import _pytree as pytree

onnxruntime.set_default_logger_severity(4)


class Served:
    """An ONNX file, called with tensors in the order of its inputs. Gives a list of tensors."""

    def __init__(self, path, libraries=()):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        for library in libraries:
            options.register_custom_ops_library(str(library))
        self.path = path
        self.session = onnxruntime.InferenceSession(str(path), options)
        self.inputs = [port.name for port in self.session.get_inputs()]
        self.outputs = [port.name for port in self.session.get_outputs()]

    def __call__(self, *inputs):
        feeds = {name: torch.as_tensor(x).numpy() for name, x in zip(self.inputs, inputs, strict=True)}
        return [torch.from_numpy(output) for output in pytree.tree_leaves(self.session.run(None, feeds))]

    @property
    def proto(self):
        return onnx.load(self.path, load_external_data=False)

    @property
    def operators(self):
        return [node.op_type for node in self.proto.graph.node]


class InOpenVino:
    """The same, in a runtime that shares no code with the one that verified the file."""

    def __init__(self, path):
        import openvino

        # On a CPU that has bfloat16, it would compute in that.
        self.model = openvino.Core().compile_model(str(path), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def __call__(self, *inputs):
        return [torch.from_numpy(output) for output in self.model([x.numpy() for x in inputs]).to_tuple()]


def quantized_by_onnx_runtime(path):
    """The files that its two quantizers of weights make, by the operator that takes the place of MatMul."""
    from onnxruntime.quantization import matmul_nbits_quantizer, quantize_dynamic

    quantize_dynamic(path, "int8.onnx", reduce_range=True)
    blocks = matmul_nbits_quantizer.MatMulNBitsQuantizer(onnx.load(path), block_size=32)
    blocks.process()
    blocks.model.save_model_to_file("int4.onnx")
    return {"MatMulInteger": "int8.onnx", "MatMulNBits": "int4.onnx"}


def serve(path, **options):
    onnx.checker.check_model(str(path), full_check=True)
    return Served(path, **options)


def export(kiln, *stages, options=None, **top):
    """Runs the stages, then onnx and save, and opens the artifact."""
    kiln.last = kiln.run(*stages, stage("onnx", **options or {}), save_after(stages, "out.onnx"), **top)
    return serve(kiln.folder / "out.onnx")


def leaves(outputs):
    return [torch.as_tensor(leaf) for leaf in pytree.tree_leaves(outputs) if leaf is not None]


def error_of(actual, expected):
    """The relative L2 distance of the worst output. Any other difference makes it infinite."""
    actual, expected = leaves(actual), leaves(expected)
    worst = 0.0 if len(actual) == len(expected) else torch.inf
    for got, wanted in zip(actual, expected, strict=False):
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return torch.inf
        exact = ~(got.isfinite() & wanted.isfinite()) if wanted.is_floating_point() else torch.ones_like(wanted).bool()
        if not ((got == wanted) | (got.isnan() & wanted.isnan()))[exact].all():
            return torch.inf
        got, wanted = got[~exact].double(), wanted[~exact].double()
        worst = max(worst, ((got - wanted).norm() / (wanted.norm() or 1)).item())
    return worst


@torch.no_grad()
def assert_serves(served, model, *inputs, tolerance=1e-4):
    assert error_of(served(*inputs), model(*(x.clone() if torch.is_tensor(x) else x for x in inputs))) <= tolerance


@dataclass
class Job:
    """A model file and its example inputs. `shapes` may name dynamic axes."""

    model: str
    inputs: tuple
    shapes: tuple = ()
    options: dict = field(default_factory=dict)
    error: str = ""
    lowerings: list = field(default_factory=list)

    @property
    def artifact(self):
        return f"{self.model}.onnx"


def export_all(kiln, jobs, **top):
    """Runs each job as a target of one pipeline, so that LibTorch starts once. A failure is left in its `error`."""
    tensors, inputs, targets = {}, [], []
    for number, job in enumerate(jobs):
        names = [f"x{number}_{i}" for i in range(len(job.inputs))]
        for i, name in enumerate(names):
            tensors[name] = job.inputs[i].clone()
            inputs.append({"name": name, "file": "inputs.pt"} | ({"shape": job.shapes[i]} if job.shapes else {}))
        stages = load(job.model), stage("trace", input_key=names, check_trace=False), stage("onnx", **job.options)
        targets.append(target(f"t{number}", *stages, save(job.artifact)))
    torch.save(tensors, kiln.folder / "inputs.pt")
    result = kiln.call("run", kiln.write(input=inputs, target=targets, **top), "--report", "report.json")
    assert result.status != 2, result.stderr

    published = {artifact["target"] for artifact in result.report["artifacts"]}
    errors = dict(re.findall(r"^error: (?:target `)?(t\d+)(.*(?:\n  .*)*)", result.stderr, re.MULTILINE))
    for number, job in enumerate(jobs):
        job.error = "" if f"t{number}" in published else errors.get(f"t{number}", result.stderr[-500:])
    for entry in result.report["stages"]:
        if entry["use"] == "onnx" and entry["status"] == "ok":
            jobs[int(entry["target"][1:])].lowerings = entry["metrics"]["lowerings"]
