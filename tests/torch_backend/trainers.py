"""Training scripts that know nothing of silvic-net. Each rank saves what its script returns."""

import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

FOLDER = Path(sys.argv[1])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, x, labels):
        return {"loss": (self.layers(x) - labels).square().mean()}


def rows():
    x = torch.randn(32, 4, generator=torch.Generator().manual_seed(1))
    return [{"x": row, "labels": row.sum()[None]} for row in x]


def save(name, net, *more):
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    weights = [p.detach() for p in net.parameters()]
    torch.save((type(backend).__module__, [*weights, *more]), FOLDER / f"{name}-{dist.get_rank()}")


def loop(model, batches, backward=torch.Tensor.backward):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in batches:
        optimizer.zero_grad()
        backward(model(**batch)["loss"])
        optimizer.step()


def plain():
    dist.init_process_group("gloo")
    own = torch.utils.data.DataLoader(rows()[dist.get_rank() :: 2], 4)
    loop(nn.parallel.DistributedDataParallel(net := Net()), own)
    dist.monitored_barrier()
    save("plain", net)


def lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            loss = self.net(**batch)["loss"]
            self.log("loss", loss, sync_dist=True, on_epoch=True, batch_size=4)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, **quiet)
    trainer.fit(module := Module(), torch.utils.data.DataLoader(rows(), 4))
    save("lightning", module, trainer.callback_metrics["loss_epoch"])


def lightning_on_silvic():
    dist.init_process_group("silvic")
    lightning()


def accelerate():
    import accelerate

    accelerator = accelerate.Accelerator(cpu=True)
    model, loader = accelerator.prepare(net := Net(), torch.utils.data.DataLoader(rows(), 4))
    loop(model, loader, accelerator.backward)
    save("accelerate", net, accelerator.gather(torch.tensor([accelerator.process_index])))


def hugging_face():
    import transformers

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, use_cpu=True, per_device_train_batch_size=4, max_steps=6, save_strategy="no"
        )
        trainer = transformers.Trainer(net := Net(), arguments, train_dataset=rows())
        save("hugging_face", net, torch.tensor(trainer.train().training_loss))


def ray_train():
    import local_ray
    import ray.train.torch

    def train():
        model = ray.train.torch.prepare_model(net := Net())
        loop(model, ray.train.torch.prepare_data_loader(torch.utils.data.DataLoader(rows(), 4)))
        save("ray_train", net)

    with local_ray.cluster(num_cpus=3):
        ray.train.torch.TorchTrainer(
            train,
            scaling_config=ray.train.ScalingConfig(num_workers=2),
            run_config=ray.train.RunConfig(storage_path=str(FOLDER)),
        ).fit()


if __name__ == "__main__":
    globals()[sys.argv[2]]()
