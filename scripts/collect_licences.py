"""Puts the licence of each conda package that a bundled tree took a library from into the tree, with an index."""

import argparse
import json
import shutil
import sys
from pathlib import Path

# Their code is compiled into kiln, so no library of theirs shows that they are there.
HEADERS_ONLY = {"cli11", "libboost-headers", "nlohmann_json", "tomlplusplus", "xxhash"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    parser.add_argument("tree", type=Path)
    arguments = parser.parse_args()
    folder = arguments.tree / "share/kiln/licences"
    folder.mkdir(parents=True)

    names = [path.name for path in arguments.tree.glob("lib/**/lib*.so*") if not path.name.startswith("libkiln_")]
    # By its real name, since a link may belong to another package, as that to a BLAS does.
    bundled = {f"lib/{(arguments.environment / 'lib' / name).resolve().name}" for name in names}
    unclaimed, rows, without_text = set(bundled), [], []
    for record in sorted(arguments.environment.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        taken = bundled.intersection(package["files"])
        if not taken and package["name"] not in HEADERS_ONLY:
            continue
        unclaimed -= taken
        unpacked = Path(package["link"]["source"])
        texts = [path for path in (unpacked / "info/licenses", unpacked / "share/licenses") if path.is_dir()]
        for path in texts:
            shutil.copytree(path, folder / package["name"], dirs_exist_ok=True)
        if not texts:
            without_text.append(package["name"])
        rows.append(f"| {package['name']} | {package['version']} | {package['license']} |\n")

    (folder / "README.md").write_text(
        "# Bundled packages\n\n| package | version | licence |\n| --- | --- | --- |\n" + "".join(rows)
    )
    if unclaimed or without_text:
        print("error: no licence was found for", *sorted(unclaimed), *without_text, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
