"""Distills a frozen ResNet into a small ViT (Hinton et al., 2015), with both in one module."""

import argparse
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from verify import verify

import isotrain

TEMPERATURE = 2


class Lesson(nn.Module):
    def __init__(self, student: nn.Module, teacher: nn.Module) -> None:
        super().__init__()
        self.student, self.teacher = student, teacher.requires_grad_(False).eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.student(images), self.teacher(images)


def loss(output: tuple[Tensor, Tensor], labels: Tensor) -> Tensor:
    student, teacher = ((each / TEMPERATURE).log_softmax(1) for each in output)
    divergence = F.kl_div(student, teacher, reduction="none", log_target=True).sum(1)
    return (F.cross_entropy(output[0], labels, reduction="none") + TEMPERATURE**2 * divergence) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="fashion-mnist")
    parser.add_argument("--steps", type=int, default=300)
    given = parser.parse_args()
    torch.manual_seed(0)
    data = isotrain.DataLoader(data=given.data, batch_size=32, drop_last=True)
    job = {"batch_size": 32, "opt": "adamw", "lr": 2e-3, "sched": "cosine", "steps": given.steps}
    sizes: dict[str, Any] = {"in_chans": 1, "num_classes": 10}
    teacher = timm.create_model("test_resnet", **sizes)
    student = timm.create_model("test_vit", img_size=28, patch_size=7, depth=2, **sizes)
    images, _ = data.batch(0)

    session = isotrain.Session.from_torch(teacher, images, **job)
    for step in range(given.steps):
        session.step(*data.batch(step))
    teacher.load_state_dict(session.state_dict())

    module = Lesson(student, teacher)
    batches = [
        ((torch.from_numpy(x),), torch.from_numpy(y).long()) for x, y in map(data.batch, range(3))
    ]
    verify(module, loss, batches, lr=1e-3)

    session = isotrain.Session.from_torch(
        module, images, loss=loss, example_target=batches[0][1], **job
    )
    for step in range(given.steps):
        session.step(*data.batch(step))
    hits = torch.cat(
        [
            torch.stack(
                [torch.from_numpy(each.argmax(1) == labels) for each in session.predict(images)], 1
            )
            for images, labels in data.test_batches()
        ]
    )
    print(
        "accuracy of the student {:.1%}, and of the teacher {:.1%}".format(*hits.double().mean(0))
    )


if __name__ == "__main__":
    main()
