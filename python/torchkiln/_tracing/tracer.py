"""Runs PyTorch's tracer: many times to record what the model does, and once to write the merged program."""

import dis
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, cast

import torch

from torchkiln._borrow import EagerModel, kept_outputs
from torchkiln._caches import empty_caches
from torchkiln._calls import Call
from torchkiln._guards import Guard
from torchkiln._hush import hushed
from torchkiln._kinds import Capture, adapter_for, torchscript_writer
from torchkiln._lengths import len_as_size
from torchkiln._lines import is_ours
from torchkiln._tracing.asides import LIES, Asides
from torchkiln._tracing.branches import close_branches
from torchkiln._tracing.explorer import Explorer
from torchkiln._tracing.guards import Refusal, guarded_statements
from torchkiln._tracing.places import Places
from torchkiln._tracing.program import Statement
from torchkiln._tracing.recorder import Abandon, Catalogue, Recorder, untraced
from torchkiln._tracing.steps import Answers, Ending, Run, Step
from torchkiln._tracing.watcher import OperatorFailed, Watcher
from torchkiln._tracing.writer import Writer
from torchkiln._trials import Subject
from torchkiln._values import plain, tensors


def trace(eager: EagerModel, subjects: Sequence[Subject]) -> Capture:
    module = torch.jit.trace_module(adapter_for(eager.model), {})  # The layers and weights, with no method yet.
    tracer = _Tracer(module, eager)
    all_findings = [Explorer(tracer.record, subject).explore() for subject in subjects]
    other_sides = [partial(tracer.outputs_of, run) for each in all_findings for run in each.program.other_sides()]
    if other_sides and empty_caches(eager, other_sides):
        return trace(eager, subjects)

    guards: dict[str, list[Guard]] = {}
    for subject, findings in zip(subjects, all_findings, strict=True):
        statements = guarded_statements(findings, subject.axes)
        _trace_method(module, subject.call, partial(_write, statements))
        refusals = [each.step for each in statements if isinstance(each.step, Refusal)]
        guards[subject.call.method] = [each.guard for each in refusals if each.limits_inputs]
    scripted = {id(layer) for layer in eager.model.modules() if isinstance(layer, torch.jit.ScriptModule)}
    for layer in module.modules():
        for name in layer._c._method_names() if id(layer) not in scripted else ():
            close_branches(layer._c._get_method(name).graph)

    def run(call: Call) -> Any:
        return module._c._get_method(call.method)(*call.inputs.values())

    return Capture(lambda: run, torchscript_writer(module, [subject.call for subject in subjects]), guards, other_sides)


class _Tracer:
    def __init__(self, module: Any, eager: EagerModel) -> None:
        self._module, self._eager = module, eager
        self._catalogue, self._asides = Catalogue(), Asides()
        self._tested: set[Step] = set()
        self._layer_names = {id(layer): name for name, layer in eager.model.named_modules()}

    def record(self, call: Call, forced: Answers, sought: Answers) -> Run:
        def once(lie: int = 0) -> Run:
            self._eager.rewind()
            self._asides.lie = lie
            try:
                return self._run(Run(call, forced, sought))
            finally:
                self._asides.lie = 0

        fixing = len(self._asides.fixing)
        self._asides.met.clear()
        run = once()
        # What was read for no purpose may have one on a new side. But the message of an error is an aside.
        if self._asides.met and run.ending is not Ending.RAISED and not self._tested >= run.operands.keys():
            if all(_did_the_same(once(lie), run) for lie in LIES):
                self._tested |= run.operands.keys()
            else:
                self._asides.fixing |= self._asides.met
        return self.record(call, forced, sought) if len(self._asides.fixing) > fixing else run

    def outputs_of(self, run: Run) -> Any:
        """Takes the path of an earlier run again, from the model's present state."""
        return self._run(Run(run.call, run.answers, {}), keeps_outputs=True).outputs

    def _run(self, run: Run, *, keeps_outputs: bool = False) -> Run:
        def function(traced: Call) -> None:
            places = Places(sys._getframe(), self._layer_names)
            recorder = Recorder(run, tensors(traced.inputs), places, self._catalogue)
            watcher = Watcher(recorder, self._asides)
            try:
                with len_as_size(), _libraries_as_eager(), watcher.watching():
                    outputs = plain(traced.on(self._eager.model))
                recorder.finish(outputs)
                with untraced():
                    run.outputs = kept_outputs(outputs) if keeps_outputs else None
            except OperatorFailed as failure:
                run.ending = Ending.FAILED
                run.error = cast(Exception, failure.__cause__).with_traceback(failure.__traceback__)
            except (Exception, SystemExit, Abandon) as error:
                run.ending, run.error = _python_ending(error), error
            self._asides.fixing.update(*watcher.unstored_keys.values())
            raise Abandon

        with suppress(Abandon), hushed():  # A side that the example does not take may report trouble that is not there.
            _trace_method(self._module, run.call, function)
        return run


def _libraries_as_eager() -> AbstractContextManager[None]:
    if "torchvision" not in sys.modules:
        return nullcontext()
    from torchkiln._torchvision import traced_as_eager

    return traced_as_eager()


def _did_the_same(run: Run, other: Run) -> bool:
    return (run.operands, run.answers, str(run.error)) == (other.operands, other.answers, str(other.error))


def _python_ending(error: BaseException) -> Ending:
    *_, last = traceback.walk_tb(error.__traceback__)
    code, offset = last[0].f_code, last[0].f_lasti
    is_deliberate = isinstance(error, SystemExit) or dis.opname[code.co_code[offset]] in ("RAISE_VARARGS", "RERAISE")
    return Ending.RAISED if is_deliberate and not is_ours(code.co_filename) else Ending.CRASHED


def _write(statements: Sequence[Statement], traced: Call) -> Any:
    return Writer(statements, tensors(traced.inputs)).write()


def _trace_method(module: Any, call: Call, function: Callable[[Call], Any]) -> None:
    """What `torch.jit.trace_module` does for one method, less making the module again."""
    inputs = call.copied().inputs
    module._c._create_method_from_trace(
        call.method,
        lambda *traced: function(call.with_inputs(traced)),
        tuple(inputs.values()),
        var_name_lookup_fn=lambda _: "",
        strict=False,
        force_outplace=False,
        argument_names=list(inputs),
        store_inputs=True,
    )
