"""Has several ranks save one trained Net in several ways into `saved/`, and whole as `whole.pth`."""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from harness import Net, images
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict, get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor


def train(rank, ranks):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/rendezvous", rank=rank, world_size=ranks)
    torch.manual_seed(0)
    line = init_device_mesh("cpu", (ranks,))
    model = fully_shard(Net(), mesh=line)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    model(images(2)).sum().backward()
    optimizer.step()
    sharded, moments = get_state_dict(model, optimizer)
    dcp.save({"app": {"model": sharded, "optim": moments}, "step": 1}, checkpoint_id="saved/fsdp")

    whole = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    grid = init_device_mesh("cpu", (2, ranks // 2) if ranks % 2 == 0 else (1, ranks))

    def spread(mesh, *placements):
        return {
            key: distribute_tensor(value, mesh, placements) if value.dim() > 1 else value
            for key, value in whole.items()
        }

    dcp.save(spread(line, Shard(1)), storage_writer=dcp.FileSystemWriter("saved/columns", thread_count=2))
    dcp.save(
        spread(grid, Shard(0), Shard(1)), storage_writer=dcp.FileSystemWriter("saved/tiles", single_file_per_rank=False)
    )
    dcp.save({"model": spread(grid, Replicate(), Shard(0))}, checkpoint_id="saved/hybrid")
    dcp.save(spread(line, Shard(0)), checkpoint_id="saved/apart", use_collectives=False)
    if rank == 0:
        torch.save(whole, "whole.pth")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    count = int(sys.argv[1])
    torch.set_num_threads(1)
    torch.multiprocessing.start_processes(train, (count,), count, start_method="fork")
