"""Tiny training runs. As a script: `training_runs.py FRAMEWORK [RANKS]`, with its export callback."""

import os
import socket
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def mlp():
    return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 2))


def points():
    x = torch.randn(34, 4)
    return DataLoader(TensorDataset(x, (x.sum(1) > 0).long()), batch_size=8)


def fit_with_catalyst(callbacks, model=None, **options):
    from catalyst import dl

    model, runner = model or mlp(), dl.SupervisedRunner()
    runner.train(
        model=model,
        criterion=nn.CrossEntropyLoss(),
        optimizer=torch.optim.Adam(model.parameters(), lr=0.05),
        loaders={"train": points(), "valid": points()},
        callbacks=callbacks,
        num_epochs=2,
        logdir="./logs",
        valid_loader="valid",
        valid_metric="loss",
        minimize_valid_metric=True,
        **options,
    )
    return runner


def fit_with_lightning(callbacks, **options):
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = mlp()

        def forward(self, x):
            return self.net(x)

        def training_step(self, batch):
            return nn.functional.cross_entropy(self(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.05)

    model = Classifier()
    options = {"max_epochs": 2, "logger": False, "enable_progress_bar": False, "accelerator": "cpu", **options}
    lightning.Trainer(callbacks=callbacks, **options).fit(model, points())
    return model


def fit_with_transformers(callbacks, adapt=lambda model: model):
    from transformers import DistilBertConfig, DistilBertForSequenceClassification, Trainer, TrainingArguments

    model = DistilBertForSequenceClassification(
        DistilBertConfig(vocab_size=50, dim=16, hidden_dim=32, n_heads=2, n_layers=1)
    )
    rows = [
        {"input_ids": torch.randint(50, (6,)), "attention_mask": torch.ones(6, dtype=torch.long), "labels": row % 2}
        for row in range(16)
    ]
    arguments = TrainingArguments("trainer", max_steps=2, learning_rate=0.05, use_cpu=True, report_to=[], bf16=True)
    model = adapt(model)
    Trainer(model, arguments, train_dataset=rows, callbacks=callbacks).train()
    plain = adapt(DistilBertForSequenceClassification(model.config))  # Without the trainer's mixed precision.
    plain.load_state_dict(model.state_dict())
    return plain


def main(rank, framework, ranks):
    if ranks > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
    if framework == "catalyst":
        from torchkiln.catalyst import TracingCallback

        options = {}
        if ranks > 1:
            from catalyst.core import Engine

            options["engine"] = Engine(cpu=True)
        fit_with_catalyst([TracingCallback(input_key="features", logdir="./logs")], **options)
    elif framework == "lightning":
        from torchkiln.lightning import ExportCallback

        fit_with_lightning([ExportCallback()], devices=ranks, strategy="ddp")
    else:
        from torchkiln.transformers import ExportCallback

        fit_with_transformers([ExportCallback()])


if __name__ == "__main__":
    if len(sys.argv) == 2:
        main(0, sys.argv[1], 1)
    else:
        with socket.create_server(("127.0.0.1", 0)) as free:
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free.getsockname()[1]))
        torch.multiprocessing.spawn(main, (sys.argv[1], int(sys.argv[2])), int(sys.argv[2]))
