"""python -m isotrain.export NAME DIR: a model of timm's or transformers', as a folder."""

import argparse
import importlib.util
import sys
from pathlib import Path
from typing import Any

import torch

from isotrain import InputError, export_model

INTERPOLATIONS = {2: "bilinear", 3: "bicubic"}
"""By Pillow's numbers."""


def from_timm(name: str, given: argparse.Namespace) -> tuple[Any, list[int], dict[str, Any]]:
    import timm

    classes = {} if given.num_classes is None else {"num_classes": given.num_classes}
    module: Any = timm.create_model(name, pretrained=given.pretrained, **classes)
    config = module.pretrained_cfg
    names = config.get("label_names")
    if names is None and (subset := timm.data.infer_imagenet_subset(config)):
        info = timm.data.ImageNetInfo(subset)
        names = [info.index_to_label_name(each) for each in range(info.num_classes())]
    is_theirs = given.pretrained and names is not None and len(names) == module.num_classes
    return module, list(config["input_size"]), {"class_names": names} if is_theirs else {}


def preprocessing(processor: Any) -> tuple[list[int], dict[str, Any]]:
    """The height and width that an image processor gives, and how it gets there."""

    def sides(size: Any) -> list[int]:
        shortest = size.get("shortest_edge")
        return [size.get("height") or shortest, size.get("width") or shortest]

    size = sides(processor.size)
    keys: dict[str, Any] = {
        "crop_pct": 1.0,
        "crop_mode": "center" if processor.size.get("shortest_edge") else "squash",
    }
    if getattr(processor, "do_center_crop", False):
        cropped = sides(processor.crop_size)
        size, keys["crop_pct"] = cropped, cropped[0] / size[0]
    elif getattr(processor, "crop_pct", None):  # ConvNeXt's, which squashes from 384 pixels on
        keys.update({"crop_pct": processor.crop_pct} if size[0] < 384 else {"crop_mode": "squash"})
    for step in ("do_flip_channel_order", "do_pad", "include_top", "rescale_offset"):
        if getattr(processor, step, False):
            raise InputError(
                f"its image processor has {step}, which iso-train lacks; use export_model, and a "
                "session"
            )
    if int(processor.resample) not in INTERPOLATIONS:
        raise InputError(
            "its image processor resizes otherwise than bilinearly or bicubically; use export_model"
        )
    scale = 255 * processor.rescale_factor if processor.do_rescale else 255
    mean, deviation = (
        (processor.image_mean, processor.image_std) if processor.do_normalize else (0.0, 1.0)
    )
    return size, {
        **keys,
        "interpolation": INTERPOLATIONS[int(processor.resample)],
        "mean": torch.tensor(mean, dtype=torch.float64) / scale,
        "std": torch.tensor(deviation, dtype=torch.float64) / scale,
    }


def from_transformers(
    name: str, given: argparse.Namespace
) -> tuple[Any, list[int], dict[str, Any]]:
    import transformers

    config = transformers.AutoConfig.from_pretrained(name)
    if given.num_classes not in (None, config.num_labels):
        config.num_labels = given.num_classes
    kind: Any = transformers.AutoModelForImageClassification
    if given.pretrained:
        module = kind.from_pretrained(
            name, config=config, ignore_mismatched_sizes=True, dtype=torch.float32
        )
    else:
        module = kind.from_config(config)
    channels = getattr(config, "num_channels", 3)
    keys: dict[str, Any]
    if Path(name).is_dir() and not any(Path(name).glob("*processor_config.json")):
        side = getattr(config, "image_size", 224)
        size, keys = list(side) if isinstance(side, list | tuple) else [side, side], {}
    else:
        size, keys = preprocessing(transformers.AutoImageProcessor.from_pretrained(name))
    names = [config.id2label[each] for each in range(config.num_labels)]
    if names[0] != "LABEL_0":
        keys["class_names"] = names
    return module, [channels, *size], keys


def is_timms(name: str) -> bool:
    if name.startswith(("timm/", "hf-hub:", "hf_hub:", "local-dir:")):
        return True
    return "/" not in name and not Path(name).is_dir()


def export(given: argparse.Namespace) -> None:
    name = given.name
    library = "timm" if is_timms(name) else "transformers"
    if importlib.util.find_spec(library) is None:
        raise InputError(f"{name} needs {library}; pip install {library}")
    if (Path(given.folder) / "isotrain_model.json").exists() and not given.overwrite:
        raise InputError(
            f"{given.folder} has a model already; add --overwrite, or name another folder"
        )
    torch.manual_seed(given.seed)
    try:
        if library == "timm":
            module, shape, keys = from_timm(name.removeprefix("timm/"), given)
        else:
            module, shape, keys = from_transformers(name, given)
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{library} cannot make an image classifier of {name}: {reason}"
        ) from error
    export_model(
        module.train(), torch.zeros(1, *shape), given.folder, overwrite=given.overwrite, **keys
    )
    weights = "its published" if given.pretrained else "random"
    print(
        f"wrote {given.folder}, with {weights} weights, for images of {'x'.join(map(str, shape))}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m isotrain.export",
        description="Writes an image classifier as a folder for iso-train --model.",
    )
    parser.add_argument("name", help="a name of timm's, or a name or folder of transformers'")
    parser.add_argument("folder")
    parser.add_argument("--pretrained", action="store_true", help="take the published weights")
    parser.add_argument("--num-classes", type=int, metavar="N", help="give it a new classifier")
    parser.add_argument("--seed", type=int, default=0, help="of the weights that start at random")
    parser.add_argument("--overwrite", action="store_true", help="replace the folder's model")
    given = parser.parse_args()
    if given.num_classes is not None and given.num_classes < 1:
        parser.error("--num-classes must be at least 1")
    try:
        export(given)
    except InputError as error:
        print(f"isotrain.export: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
