"""Copies an HDF5 file of images so that each image can be read by itself."""

import argparse

import h5py

PIECE_BYTES = 1 << 28


def copy_array(source: h5py.Dataset, target: h5py.File) -> None:
    if source.ndim < 3:
        target.create_dataset(source.name, data=source[()], dtype=source.dtype)
        return
    images = target.create_dataset(
        source.name, source.shape, source.dtype, chunks=(1, *source.shape[1:]), compression="gzip"
    )
    # Whole chunks at a time, so that each is unpacked once.
    together = source.chunks[0] if source.chunks else 1
    rows = together * max(1, PIECE_BYTES * len(source) // (together * source.nbytes))
    for first in range(0, len(source), rows):
        images[first : first + rows] = source[first : first + rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("target", help="a file that does not exist yet")
    arguments = parser.parse_args()
    with h5py.File(arguments.source) as source, h5py.File(arguments.target, "x") as target:
        names: list[str] = []
        source.visit(names.append)
        for name in names:
            if isinstance(source[name], h5py.Dataset):
                copy_array(source[name], target)


if __name__ == "__main__":
    main()
