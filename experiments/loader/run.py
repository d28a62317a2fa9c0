"""Images a second on one core: isotrain's loader beside torchvision's and timm's."""

import random
import subprocess
import tempfile
import time
from pathlib import Path

import skimage.data
import timm.data
import torch
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

PROGRAM = Path(__file__).parents[2] / "build/bin/loader-speed"
IMAGES, ROUNDS = 512, 5


def write_photos(folder: Path) -> None:
    """Parts of scikit-image's photographs."""
    dice = random.Random(0)
    for number in range(IMAGES):
        name = ["astronaut", "coffee", "chelsea", "rocket"][number % 4]
        photo = Image.fromarray(getattr(skimage.data, name)())
        width = dice.randint(360, 400)
        left, top = dice.randint(0, photo.width - width), dice.randint(0, photo.height - 300)
        (folder / name).mkdir(exist_ok=True)
        part = photo.resize((500, 375), box=(left, top, left + width, top + width * 3 // 4))
        part.save(folder / name / f"{number}.jpg", quality=95)


def their_speed(data: ImageFolder) -> float:
    start = time.perf_counter()
    return sum(1 for _ in data) / (time.perf_counter() - start)


def our_speed(folder: str, flags: str) -> float:
    command = [str(PROGRAM), "--data", folder, "--batch-size", "64", *flags.split()]
    return float(subprocess.run(command, check=True, capture_output=True).stdout)


def main() -> None:
    torch.set_num_threads(1)
    plain = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    deit = timm.data.create_transform(
        224,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        use_prefetcher=True,
    )
    with tempfile.TemporaryDirectory() as folder:
        write_photos(Path(folder))
        for flags, peer in {
            "--model resnet18 --augment imagenet": plain,
            "--recipe deit": deit,
        }.items():
            data = ImageFolder(folder, peer)
            pairs = [(our_speed(folder, flags), their_speed(data)) for _ in range(ROUNDS)]
            ours, theirs = map(max, zip(*pairs, strict=True))
            print(f"{flags:36}{ours:7.0f}{theirs:7.0f}{ours / theirs:7.2f}", flush=True)


if __name__ == "__main__":
    main()
