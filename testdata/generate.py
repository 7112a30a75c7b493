"""Rebuilds testdata/models: small models, with TensorFlow's own answers beside them.

pip install -r testdata/requirements.txt
python testdata/generate.py [NAME...]
"""

import importlib
import pkgutil
import shutil
import sys
from pathlib import Path

from cases import BUILDERS, reseed

HERE = Path(__file__).resolve().parent


def main(names: list[str]) -> None:
    for module in pkgutil.iter_modules([str(HERE / "cases")]):
        importlib.import_module(f"cases.{module.name}")
    for name in names or BUILDERS:
        folder = HERE / "models" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        reseed(name)
        BUILDERS[name](folder).save(folder)
        for unread in folder.rglob("fingerprint.pb"):
            unread.unlink()


if __name__ == "__main__":
    main(sys.argv[1:])
