import pytest
import torch
from harness import (
    IMAGE,
    Function,
    Net,
    assert_agrees,
    assert_same_weights,
    capture,
    distance,
    images,
    load,
    save,
    stage,
)
from torch import nn
from torch.nn import functional


def seeded(model, x):
    torch.manual_seed(1)
    return model(x)


@pytest.mark.parametrize("traces", [True, False])
def test_a_scripted_model_switches_freely(kiln, net, traces):
    capture(Net().train(), (), "scripted")
    artifact = kiln.export(load(checkpoint="best.pth"), stage("set-mode"), stage("trace", enabled=traces), input=IMAGE)
    assert not any(layer.training for layer in artifact.modules())
    assert not any(parameter.requires_grad for parameter in artifact.parameters())
    assert_agrees(artifact, net, images(3))


@pytest.mark.parametrize("flag_reset", [False, True])
@pytest.mark.parametrize("kind", ["traced", "pt2"])
def test_a_capture_in_train_mode(kiln, net, kind, flag_reset):
    capture(Net().train(), images(2), kind)
    if flag_reset and kind == "traced":
        torch.jit.load("model").eval().save("model")
    kiln.refuse(
        load(checkpoint="best.pth"), stage("set-mode"), saying=["captured in train mode", "rewrite = true", "`norm`"]
    )
    artifact = kiln.export(load(checkpoint="best.pth"), stage("set-mode", rewrite=True), stage("set-mode"), input=IMAGE)
    assert_agrees(artifact, net, images(3))
    assert_same_weights(artifact.state_dict(), net.state_dict())


def test_train_mode_leaves_the_statistics_as_loaded(kiln, net, kind):
    capture(Net(), images(2), kind)
    train = {"mode": "train", "requires_grad": True}
    if kind != "scripted":
        kiln.refuse(load(), stage("set-mode", **train), saying="captured in eval mode")
    artifact = kiln.export(
        load(checkpoint="best.pth"), stage("set-mode", rewrite=True, **train), stage("trace"), input=IMAGE
    )
    assert_same_weights(artifact.state_dict(), net.state_dict())
    assert all(parameter.requires_grad for parameter in artifact.parameters())
    x = images(4)
    assert distance(seeded(artifact, x), seeded(net.train(), x)) < 1e-5


@pytest.mark.parametrize("kind", ["traced", "pt2"])
def test_rewrite_reaches_recurrent_and_attention_flags(kiln, kind):
    layers = {"rnn": nn.LSTM(8, 8, 2, dropout=0.5), "attention": nn.MultiheadAttention(8, 2, dropout=0.5)}
    model = Function(lambda m, x: m.attention(m.rnn(x)[0], x, x, need_weights=False)[0], **layers)
    x = torch.randn(3, 2, 8)
    capture(model.train(), x, kind, dynamic=())
    assert_agrees(kiln.export(load(), stage("set-mode", rewrite=True)), model.eval(), x)


def test_a_trace_may_have_lost_a_branch_that_no_flag_shows(kiln):
    capture(Function(lambda m, x: x + 1 if m.training else x - 1).train(), torch.randn(2), "traced")
    kiln.refuse(load(), stage("set-mode"), saying="captured in train mode")


class DropsRows(nn.Linear):
    def forward(self, x):
        return super().forward(x * torch.empty_like(x[:, :1]).bernoulli_(0.5) if self.training else x)


def test_randomness_without_a_flag_is_never_passed_off_as_eval(kiln):
    capture(nn.Sequential(nn.Dropout(), DropsRows(4, 4)).train(), torch.randn(2, 4), "traced")
    kiln.refuse(load(), stage("set-mode", rewrite=True), saying="aten::bernoulli_")
    refusal = kiln.call("init", "model")
    assert refusal.status != 0 and "captured in train mode" in refusal.stderr
    capture(nn.Sequential(DropsRows(4, 4)).train(), torch.randn(2, 4), "traced")
    kiln.refuse(load(), save(), saying="draws random numbers")


def test_without_the_stage_a_model_is_saved_in_eval_mode(kiln, net, kind):
    capture(Net().train(), images(2), kind)
    if kind == "scripted":
        artifact = kiln.export(load(checkpoint="best.pth"), stage("trace"), input=IMAGE)
        assert_agrees(artifact, net, images(3))
    else:
        kiln.refuse(load(), save(), saying="captured in train mode")
        capture(net.head.train(), torch.randn(2, 4), kind)
        artifact = kiln.export(load())
        assert_agrees(artifact, net.head, torch.randn(2, 4))
    assert not any(layer.training for layer in artifact.modules())


class MonteCarlo(Net):
    def forward(self, x):
        return functional.dropout(self.norm(self.conv(x)), 0.5, training=True)


def test_still_random_in_eval_mode(kiln, kind):
    capture(MonteCarlo(), images(2), kind)
    assert "still random in eval mode" in kiln.run(load(), stage("set-mode"), save(), input=IMAGE).stderr
