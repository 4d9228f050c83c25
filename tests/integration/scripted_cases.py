"""Programs whose control flow, lists, numbers and writes reach the exporter only as TorchScript source."""

import math

import torch


def branch_on_data(x):
    if bool(x.sum() > 0):
        return x * 2, 1
    return x[:, 1:] - 1, x.size(0)


def branch_on_size(x):
    y = x.clone()
    if x.size(1) > 6:
        y[0] += 1
    elif x.size(1) % 2 == 0:
        y = y.flip(0)
    return y


def early_returns(x):
    for i in range(3):
        if bool(x[i].max() > 2.5):
            return x[i]
    return x.mean(0)


def loop_over_steps(steps):
    state = (torch.zeros(steps.size(0), 4), torch.ones(steps.size(0), 4))
    outputs = []
    for t in range(steps.size(1)):
        state = (torch.tanh(state[0] + steps[:, t]), state[1] * state[0].cos())
        outputs.append(state[0])
    return torch.stack(outputs, 1), torch.cat(outputs), outputs[-2], len(outputs), state[1]


def loop_that_grows(x):
    tokens = x[:, :1]
    while tokens.size(1) < x.size(1) and float(tokens.abs().sum()) < 40.0:
        tokens = torch.cat([tokens, tokens.sum(1, keepdim=True).sin()], 1)
    return tokens


def loop_that_writes(x):
    y = torch.zeros_like(x)
    count = 0
    for i in range(x.size(1) - 1, -1, -2):
        if bool(x[0, i] < -2):
            continue
        y[:, i] = x[:, i] * count
        count += 1
        if count > 2:
            break
    return y, count


def nested_loops(x):
    total = x[0, 0] * 0
    for row in x.unbind(0):
        for part in row.split(2):
            total += part.max()
    return total


def list_of_dynamic_length(x):
    rows = [x[0]]
    for i in range(1, x.size(0)):
        rows += [rows[-1] + x[i]]
    return list(rows)


def writes_through_views(x, m):
    y = x.clone()
    row, columns, flat = y[1], y.t(), y.view(-1)
    row += 2
    columns[2].mul_(-1)
    flat.masked_fill_(m.view(-1), 0.5)
    y[1:1] = 0
    y.diagonal().zero_()
    y.chunk(2, 1)[1].clamp_(max=1)
    return y, row, columns, flat


def writes_through_a_reshaped_slice(tile):
    y = tile.clone()
    y[:, :, :4].reshape(y.size(0), 4, 2, 2, 4)[:, :, 1].neg_()
    return y


def writes_to_copies(x):
    y = x.clone()
    y.t().contiguous().add_(1)
    y.t().reshape(-1).add_(2)
    y.double().add_(4)
    y.contiguous().add_(8)
    y.float().add_(16)
    z = y.clone()
    z.unsqueeze_(0)
    z.transpose_(0, 1)
    z[0] = 3
    torch.mul(x, x, out=x.clone())
    return y, z


def writes_keep_the_type(x, i):
    return (
        i.half().add_(i.double() / 4).float(),
        i.clone().floor_divide_(2),
        i.clone().copy_(x),
        x.clone().pow_(2).fill_(x[0, 0]),
    )


def python_numbers(x):
    b, n = x.size(0), x.size(1)
    scale = float(x[0, 0].item())
    integers = [
        b + n,
        b - n,
        b * n,
        (b - n) // 3,
        (b - n) % 3,
        max(b, n),
        min(b, 2),
        -b,
        abs(b - n),
        b & n,
        b | n,
        b ^ n,
    ]
    roundings = [
        math.floor(scale),
        math.ceil(scale),
        int(scale),
        max([b, n, 6]),
        min([b, n]),
        sum([b, n]),
        [b, n][n % 2],
    ]
    floats = [b / n, n**0.5, math.sqrt(n), math.exp(scale), math.log(n), float(round(scale)), scale // 0.3]
    truths = [
        b == n,
        b != n,
        b < n,
        b <= n,
        b > n,
        b >= n,
        not b > 3,
        n in [5, 6],
        list(x.shape) == [3, 5],
        list(x.shape) != [4, 7],
    ]
    return torch.tensor(integers + roundings), torch.tensor(floats), torch.tensor(truths), torch.scalar_tensor(scale)


def questions(x, y):
    z = torch.view_as_complex(torch.stack([x, y], -1))
    answers = [x.dim(), len(x), x.stride(0), x.storage_offset(), z.dim(), int(x.is_contiguous()), int(x.is_cuda)]
    truths = [x.is_floating_point(), x.dtype == torch.int64, z.is_complex(), torch.equal(x, y), torch.allclose(x, x)]
    sizes: list[int] = torch.tensor([[x.size(0)], [2]]).flatten().tolist()
    return (
        torch.tensor(answers + sizes),
        torch.tensor(truths),
        torch.view_as_real(z.resolve_conj()),
        x.clone().resize_(2, 3),
    )


def what_a_trace_decomposes(x, y, line):
    gates = torch.arange(64.0).sin().view(16, 4)
    step, hidden = line[:, :, 0], line[:, :, 1]
    cells = [
        torch.lstm_cell(step, [hidden, -hidden], gates, gates.flip(0), gates[:, 0], gates[:, 1])[1],
        torch.gru_cell(step, hidden, gates[:12], gates[4:], gates[:12, 0], gates[:12, 1]),
        torch.rnn_tanh_cell(step, hidden, gates[:4], gates[4:8]),
        torch.rnn_relu_cell(step, hidden, gates[:4], gates[4:8]),
    ]
    spread = torch.conv_transpose1d(line, gates.view(4, 4, 4), None, 3, 1, 2, 2, 2)
    return cells, spread, torch.rsub(x, y, alpha=3), torch.rsub(x, 2, alpha=3)


def dictionaries(x):
    named = {"a": x}
    named["b"] = x + 1
    if bool(x[0, 0] > 0):
        named["a"] = x * 3
    return [named[key] for key in sorted(named.keys())]


SCRIPTS = {name: value for name, value in globals().items() if callable(value)}
