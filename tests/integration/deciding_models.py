"""Small models that take a decision which a trace must keep with both of its sides."""

import functools
import math

import torch
from harness import Function
from torch import nn
from torch.nn import functional

LENGTH = {"inputs_0": {0: "batch", 1: "length"}}


def small(function):
    return Function(function, layer=nn.Linear(4, 4), experts=nn.ModuleList(nn.Linear(4, 4) for _ in range(6)))


def rescales(m, x):
    if x.abs().max() > 16:
        x = x / 255
    return m.layer(x)


def centres(m, x):
    if x.size(1) == 1:
        return m.layer(x)
    return m.layer(x - x.mean(1, keepdim=True))


def pads_and_crops(m, x):
    length = x.size(1)
    is_ragged = length % 8 != 0
    if is_ragged:
        missing = 8 - length % 8
        x = functional.pad(x, (0, 0, 0, missing))
    assert x.size(1) % 8 == 0
    x = m.layer(x).unflatten(1, (-1, 8)).cumsum(2).flatten(1, 2)
    return x[:, :-missing] if is_ragged else x


def routes_in_place(m, x):
    choice, out = x.argmax(-1) + 2 * (x[..., 0] > 9), torch.zeros_like(x)
    for number, expert in enumerate(m.experts):
        if (choice == number).any():
            out[choice == number] = expert(x[choice == number])
    return out


def routes_by_count(m, x):
    rows = x.flatten(0, 1)
    choice, out = rows.argmax(-1) + 2 * (rows[:, 0] > 9), torch.zeros_like(rows)
    for number, expert in enumerate(m.experts):
        [picked] = torch.where(choice == number)
        if len(picked) == 0:
            continue
        out = out.index_add(0, picked, expert(rows[picked]))
    return out


def leaves_early(m, x):
    for expert in m.experts:
        x = expert(x)
        if x.abs().mean().item() < 0.3:
            break
    return x


def needs_both_flags(m, x):
    is_long, is_loud = bool(x.size(1) > 12), bool(x.abs().max() > 16)
    return m.layer(x) * 2 if is_long and is_loud else m.layer(x)


def needs_three_flags(m, x):
    first, second, third = (bool(x[0, 0, index] > 0) for index in range(3))
    return -x if first and not second and third else m.layer(x)


def multiplies_factors(m, x):
    factor = 1
    for is_true, prime in [(x.size(0) == 1, 2), (x.min() >= 0, 3), (x.size(1) > 12, 5)]:
        factor *= prime if is_true else 1
    return m.layer(x) * factor


def attends(m, x):
    return functional.scaled_dot_product_attention(x, x, m.layer(x), is_causal=bool(x.size(1) > 12))


def asks_twice(m, x):
    if x.min() >= 0:
        logs = x.log1p()
    x, before = m.layer(x), x
    return x + logs if before.min() >= 0 else x


def takes_the_largest_of_some(m, x):
    loud = x[x > 16]
    return m.layer(x) / loud.max() if loud.numel() > 0 else m.layer(x)


def writes_through_a_view(m, x):
    totals = torch.zeros(2)
    totals[1] = x.abs().max()
    return m.layer(x) if totals.sum() > 16 else -x


def counts_in_place(m, x):
    length = total = x.size(1)
    total += 3
    return m.layer(x) * length / total


@functools.lru_cache
def ramp(length):
    return torch.arange(length)[:, None]


def caches_by_size(m, x):
    length, ramps = x.size(1), vars(m).setdefault("ramps", {})
    if length not in ramps:
        ramps[length] = torch.arange(length)[:, None]
    return m.layer(x) * ramps[length]


KEPT = {
    **{
        function.__name__: function
        for function in (
            rescales,
            centres,
            pads_and_crops,
            routes_in_place,
            routes_by_count,
            leaves_early,
            needs_both_flags,
            needs_three_flags,
            multiplies_factors,
            attends,
            asks_twice,
            takes_the_largest_of_some,
            writes_through_a_view,
            counts_in_place,
        )
    },
    "elif": lambda m, x: x if x.size(1) < 4 else m.layer(x) if x.size(1) < 100 or x.max() < 0 else -x,
    "builtin_min": lambda m, x: m.layer(x)[:, : min(x.size(1), 9)],
    "equal": lambda m, x: x if torch.equal(x, x.abs()) else m.layer(x),
    "allclose": lambda m, x: x if torch.allclose(x, x * 0, atol=0.1) else m.layer(x),
    "contains": lambda m, x: x if -1 in x.sign() else m.layer(x),
    "item_as_a_number": lambda m, x: m.layer(x)[:, : (x[0, :, 0] > 0).sum().item() + 1] / x.abs().max().item(),
    "len": lambda m, x: m.layer(x).view(len(x), -1) / (1 + len(x[x > 0])),
    "fraction": lambda m, x: m.layer(x) * (torch.arange(x.size(1)) < x.size(1) * 0.6)[:, None],
    "sum_of_answers": lambda m, x: m.layer(x) * ((x.size(1) % 2 == 1) + (x.size(1) > 8)),
    "isinstance": lambda m, x: x if isinstance(x.size(1), int) and (x.size(1) > 12) is True else m.layer(x),
    "rounded": lambda m, x: m.layer(x)[:, : math.ceil(x.size(1) * 0.3)] * round(x.size(1) / 2),
    "isnan": lambda m, x: x if math.isnan(x.min().log().item()) else m.layer(x),
    "stride": lambda m, x: m.layer(x) * x.stride(0),
    "remembered": lambda m, x: m.layer(x) * ramp(x.size(1)),
    "cached_by_size": caches_by_size,
    "tolist": lambda m, x: m.layer(x) * x.amax((0, 1)).tolist()[2],
    "tensor_of_sizes": lambda m, x: m.layer(x) / torch.tensor([x.size(0), x.size(1), 1, 2.0]),
    "data": lambda m, x: functional.linear(x.data, m.layer.weight.data),
    "a_weight": lambda m, x: m.layer(x) if m.layer.bias.sum() > 0 else x,
}
