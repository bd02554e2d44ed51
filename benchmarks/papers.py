"""Reproduce both papers and the reference values: print Markdown tables and write plots to docs/images."""

import argparse
from pathlib import Path

import harness
import paper_ddpos
import paper_references
import paper_solving_sets

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"


def experiments(options):
    """Each prints a table and may return a figure. The references come first, since they can end the run."""
    return {
        "references": lambda: paper_references.reference_values(options.data),
        "table-3": paper_solving_sets.table_3,
        "table-6": lambda: paper_solving_sets.table_6(options.data, options.scaling),
        "size": paper_solving_sets.size_against_rows,
        "greediness": paper_solving_sets.size_against_greediness,
        "sample": paper_solving_sets.against_a_sample,
        "toy": paper_ddpos.toy,
        "f1": lambda: paper_ddpos.f1_against_k(options.data),
    }


def main():
    options = argparse.Namespace()
    jobs = experiments(options)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER", help="the public data sets")
    parser.add_argument("--only", nargs="+", choices=jobs, default=jobs, metavar="NAME", help=", ".join(jobs))
    parser.add_argument("--scaling", choices=paper_solving_sets.SCALINGS, default="standard", help="for table-6")
    parser.add_argument("--images", type=Path, default=IMAGES, metavar="FOLDER", help="where the plots go")
    parser.parse_args(namespace=options)
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    for name in options.only:
        print(f"\n## {name}")
        if (figure := jobs[name]()) is not None:
            harness.save_plot(figure, options.images / f"{name}.png")


if __name__ == "__main__":
    main()
