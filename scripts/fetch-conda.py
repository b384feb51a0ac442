"""Unpacks conda-forge's packages into a folder, unless that folder exists."""

import argparse
import asyncio
import tempfile
from pathlib import Path

import rattler


async def fetch(folder: Path, packages: list[str], with_dependencies: bool) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The folder gets its name last, so that an interrupted fetch is not taken for a whole one.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        downloads, unpacked = Path(scratch, "downloads"), Path(scratch, "unpacked")
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        if not with_dependencies:
            names = {package.partition("==")[0] for package in packages}
            records = [record for record in records if record.name.normalized in names]
        await rattler.install(
            records,
            unpacked,
            cache_dir=downloads,
            show_progress=False,
            alternative_target_prefix=folder,
        )
        unpacked.rename(folder)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("packages", nargs="+", metavar="NAME==VERSION")
parser.add_argument("--with-dependencies", action="store_true", help="for programs that must run")
arguments = parser.parse_args()
if not arguments.folder.exists():
    asyncio.run(fetch(arguments.folder.absolute(), arguments.packages, arguments.with_dependencies))
