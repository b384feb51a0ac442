"""fetch-conda.py FOLDER PACKAGE... unpacks conda-forge's packages, without what they depend on."""

import asyncio
import sys
import tempfile
from pathlib import Path

import rattler


async def fetch(folder: Path, packages: list[str]) -> None:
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
        names = {package.partition("==")[0] for package in packages}
        wanted = [record for record in records if record.name.normalized in names]
        await rattler.install(wanted, unpacked, cache_dir=downloads, show_progress=False)
        unpacked.rename(folder)


if not Path(sys.argv[1]).exists():
    asyncio.run(fetch(Path(sys.argv[1]), sys.argv[2:]))
