"""Runs PyTorch's tracer: many times to record what the model does, and once to write the merged program."""

import dis
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from torchkiln._borrow import Loan
from torchkiln._calls import Call
from torchkiln._guards import Guard
from torchkiln._hush import hushed
from torchkiln._kinds import Capture, adapter_for, torchscript_writer
from torchkiln._lengths import len_as_size
from torchkiln._lines import is_ours
from torchkiln._tracing.branches import close_branches
from torchkiln._tracing.explorer import Explorer
from torchkiln._tracing.guards import Refusal, guarded_statements
from torchkiln._tracing.places import Places
from torchkiln._tracing.program import Statement
from torchkiln._tracing.recorder import Abandon, Catalogue, Recorder
from torchkiln._tracing.steps import Answers, Ending, Run
from torchkiln._tracing.watcher import Watcher
from torchkiln._tracing.writer import Writer
from torchkiln._trials import Subject
from torchkiln._values import plain, tensors


def trace(loan: Loan, subjects: Sequence[Subject]) -> Capture:
    module = torch.jit.trace_module(adapter_for(loan.model), {})  # The layers and weights, with no method yet.
    guards: dict[str, list[Guard]] = {}
    for subject in subjects:
        call = subject.call
        findings = Explorer(partial(_record, module, loan, Catalogue()), subject).explore()
        statements = guarded_statements(findings, subject.axes)
        _trace_method(module, call, partial(_write, statements))
        refusals = [each.step for each in statements if isinstance(each.step, Refusal)]
        guards[call.method] = [each.guard for each in refusals if each.limits_inputs]
    scripted = {id(layer) for layer in loan.model.modules() if isinstance(layer, torch.jit.ScriptModule)}
    for layer in module.modules():
        for name in layer._c._method_names() if id(layer) not in scripted else ():
            close_branches(layer._c._get_method(name).graph)

    def run(call: Call) -> Any:
        return module._c._get_method(call.method)(*call.inputs.values())

    return Capture(lambda: run, torchscript_writer(module, [subject.call for subject in subjects]), guards)


def _record(module: Any, loan: Loan, catalogue: Catalogue, call: Call, forced: Answers, sought: Answers) -> Run:
    run = Run(call, forced, sought)
    layer_names = {id(layer): name for name, layer in loan.model.named_modules()}

    def function(traced: Call) -> None:
        recorder = Recorder(run, tensors(traced.inputs), Places(sys._getframe(), layer_names), catalogue)
        watcher = Watcher(recorder)
        try:
            with len_as_size(), watcher.watching():
                outputs = plain(traced.on(loan.model))
            recorder.finish(outputs)
        except (Exception, SystemExit, Abandon) as error:
            run.error = error
            run.ending = Ending.FAILED if error is watcher.operator_error else _python_ending(error)
        raise Abandon

    loan.rewind()
    with suppress(Abandon), hushed():  # A side that the example does not take may report trouble that is not there.
        _trace_method(module, call, function)
    return run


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
