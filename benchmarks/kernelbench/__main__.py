"""Judge the published table of `learn_kernelbench` again, or go on with it, without a model.

python -m benchmarks.kernelbench unpack CHECKOUT runs/published
kernelsmith rescore runs/published
python -m benchmarks.kernelbench pack runs/published
"""

import argparse
import sys
from pathlib import Path

from benchmarks.kernelbench.archive import pack, unpack
from benchmarks.needs import kernelbench_checkout, refuse
from rl.config.files import load_config
from rl.errors import KernelsmithError

ARCHIVE = Path(__file__).with_name("table.json.xz")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    unpacking = commands.add_parser("unpack", help="make the table's folder; needs no GPU")
    unpacking.add_argument("checkout", help="of KernelBench")
    unpacking.add_argument("--afresh", action="store_true", help="leave out our verdicts")
    for command in (unpacking, commands.add_parser("pack", help=f"write {ARCHIVE.name} anew")):
        command.add_argument("folder")
    options = parser.parse_args()
    try:
        if options.command == "pack":
            pack(Path(options.folder), ARCHIVE)
            print(f"Wrote {ARCHIVE}.")
        else:
            sources = [str(kernelbench_checkout(options.checkout))]
            table = {"sources": sources, "odd": True, "output_dir": options.folder}
            config = load_config("learn_kernelbench", table=table)
            folder = unpack(ARCHIVE, config, verdicts=not options.afresh)
            print(f"Judge the replies with: kernelsmith rescore {folder}")
    except KernelsmithError as error:
        refuse(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
