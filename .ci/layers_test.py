"""Shows that layers.py can fail."""

import tempfile
import unittest
from pathlib import Path

import layers


def faults_of(source: str, line: str, header: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        for name, text in {source: line, header: ""}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        return list(layers.faults(root, Path(source)))


class Layers(unittest.TestCase):
    def test_a_lower_layer_may_be_included(self) -> None:
        assert not faults_of("src/ir/a.cpp", '#include "base/b.h"', "src/base/b.h")

    def test_any_other_is_refused(self) -> None:
        for source, line, header in [
            ("src/base/a.h", '#include "ir/b.h"', "src/ir/b.h"),
            ("src/base/a.h", '# include "../ir/b.h"', "src/ir/b.h"),
            ("src/data/a.cpp", "#include <models/b.h>", "src/models/b.h"),
            ("sim/a.cpp", '#include "runtime/b.h"', "src/runtime/b.h"),
            ("src/new/a.cpp", "", "src/base/b.h"),
        ]:
            assert len(faults_of(source, line, header)) == 1, line


if __name__ == "__main__":
    unittest.main()
