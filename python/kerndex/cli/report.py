"""kerndex report."""

from argparse import Namespace
from pathlib import Path

from kerndex.cli.options import FINE, Commands, add_command, files_read, print_json
from kerndex.cli.workloads import add_instances, cards_from
from kerndex.outputs import Kind, check_output, write_output


def add_commands(commands: Commands) -> None:
    """Adds `report` to `commands`."""
    parser = add_command(commands, "report", run_report)
    add_instances(parser)
    parser.add_argument("--out", default="report.html", metavar="FILE", help="default: report.html")


def run_report(options: Namespace) -> int:
    """Write one HTML page: the instances, which of them wins where, and their measured speed."""
    from kerndex.report import page
    from kerndex.tune import read_timings

    cards = cards_from(options, every_target=True)
    out = Path(options.out)
    out = out / "report.html" if out.is_dir() else out
    check_output(out, Kind.REPORT, files_read(options))
    store = cards[0].selector.records.path
    timings = read_timings(store) if store and store.exists() else []
    source = (
        f"The libraries in {store.parent}"
        if store
        else f"The manifests in {options.manifests}"
        if options.manifests
        else "The shipped manifests"
    )
    write_output(out, Kind.REPORT, page(source, cards, timings))
    if options.json:
        print_json({"report": str(out)})
    else:
        print(out)
    return FINE
