"""`convert lits`, `convert ircadb`, `convert submission` and `stats`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nnunet_ext.errors import UserError

if TYPE_CHECKING:
    from dataset_conversion.dataset import Conversion
    from nnunet_ext.workflows.stats import DatasetStats, Distribution

app = typer.Typer(help="Turn LiTS and 3D-IRCADb-01, as downloaded, into nnU-Net datasets.", no_args_is_help=True)

Sources = Annotated[list[Path], typer.Argument(metavar="SRC...", help="Folders, .zip or .tar files.")]
DatasetId = Annotated[int, typer.Option("-d", "--dataset", min=1, max=999, help="The dataset's number in nnUNet_raw.")]
Task = Annotated[
    Literal["liver-tumor", "liver", "tumor", "regions"],
    typer.Option(help="The labels to write. regions is nnU-Net's overlapping liver (1 and 2) and tumour (2)."),
]
MinLesionVoxels = Annotated[int, typer.Option(min=0, help="Smaller lesions become liver. RMCNet uses 3.")]
Exclude = Annotated[str, typer.Option(metavar="CASES", help="Cases to leave out, as in 3,10-12.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a dataset of this number and name.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Cases to work on at once. [default: the cores, at most 8]")]


@app.command()
def lits(
    sources: Sources,
    dataset: DatasetId,
    task: Task = "liver-tumor",
    hold_out_ircadb: Annotated[
        bool, typer.Option("--hold-out-ircadb", help="Put cases 28-47, the 3D-IRCADb patients, into the test folders.")
    ] = False,
    split: Annotated[
        Literal["rmcnet"] | None, typer.Option(help="80 training, 20 validation and 31 test cases, with 28-47 in test.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of --split.")] = 0,
    val_cases: Annotated[str, typer.Option(metavar="CASES", help="Make one fold that validates on these cases.")] = "",
    min_lesion_voxels: MinLesionVoxels = 0,
    exclude: Exclude = "",
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Convert LiTS from CodaLab, Kaggle, the torrent or MSD, and repair its false headers."""
    from dataset_conversion.lits import convert_lits
    from dataset_conversion.problems import number_ranges

    conversion = convert_lits(
        sources,
        dataset,
        task=task,
        min_lesion_voxels=min_lesion_voxels,
        hold_out_ircadb=hold_out_ircadb,
        split=split,
        seed=seed,
        val_cases=_case_numbers(val_cases, "--val-cases"),
        exclude=_case_numbers(exclude, "--exclude"),
        overwrite=overwrite,
        workers=workers,
    )
    _report(conversion)
    if patients := conversion.ircadb_patients_in_training:
        print(
            f"The training cases include 3D-IRCADb patient {number_ranges(patients)} (LiTS cases 28-47). To test on "
            "3D-IRCADb, convert with --hold-out-ircadb."
        )


@app.command()
def ircadb(
    sources: Sources,
    dataset: DatasetId,
    task: Task = "liver-tumor",
    min_lesion_voxels: MinLesionVoxels = 0,
    exclude: Exclude = "",
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Convert 3D-IRCADb-01: the whole zip or single patients, unpacked or not."""
    from dataset_conversion.ircadb import convert_ircadb

    _report(
        convert_ircadb(
            sources,
            dataset,
            task=task,
            min_lesion_voxels=min_lesion_voxels,
            exclude=_case_numbers(exclude, "--exclude"),
            overwrite=overwrite,
            workers=workers,
        )
    )


@app.command()
def submission(
    predictions: Annotated[Path, typer.Argument(help="The folder of predictions for the dataset's imagesTs.")],
    dataset: DatasetId,
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder for test-segmentation-N.nii.")],
    workers: Workers = None,
) -> None:
    """Turn predictions for the LiTS test set into the challenge's files, on the original grids."""
    from dataset_conversion.submission import export_submission

    exported = export_submission(predictions, dataset, output, workers=workers)
    for warning in exported.warnings:
        print(f"Warning: {warning}")
    print(f"Wrote {len(exported.files)} file(s) to {output}")


def stats(
    dataset: DatasetId,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="The folder for stats.json and stats.png. [default: the dataset's]"),
    ] = None,
    connectivity: Annotated[int, typer.Option(help="Which neighbours join a lesion: 6, 18 or 26.")] = 26,
    min_lesion_voxels: Annotated[int, typer.Option(min=0, help="Smaller lesions are not counted.")] = 3,
    workers: Workers = None,
) -> None:
    """Describe a dataset: lesions per case, their volumes, and the scans' spacing."""
    from nnunet_ext.paths import dataset_folder
    from nnunet_ext.workflows.stats import dataset_stats
    from nnunet_ext.workflows.stats_files import save_stats

    found = dataset_stats(dataset, connectivity=connectivity, min_lesion_voxels=min_lesion_voxels, workers=workers)
    _print_stats(found)
    output = output or dataset_folder("nnUNet_raw", dataset)
    save_stats(found, output)
    print(f"\nWrote stats.json and stats.png to {output}")


def _case_numbers(text: str, option: str) -> set[int]:
    numbers: set[int] = set()
    for item in text.replace(",", " ").split():
        match = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", item)
        if not match or not (run := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise UserError(f"{option} holds {item!r}. Give case numbers and rising ranges, as in 7,9,28-47.")
        numbers.update(run)
    return numbers


def _report(conversion: Conversion) -> None:
    for case, repairs in conversion.repairs.items():
        for repair in repairs:
            print(f"Repaired {case}: {repair}")
    if removed := conversion.lesions_removed:
        print(f"Turned {sum(removed.values())} small lesion(s) in {len(removed)} case(s) into liver.")
    for warning in conversion.warnings:
        print(f"Warning: {warning}")
    print(f"Wrote {len(conversion.training)} training and {len(conversion.test)} test case(s) to {conversion.folder}")


def _print_stats(found: DatasetStats) -> None:
    print(f"{found.dataset}: {len(found.cases)} labelled case(s)\n")
    rows: dict[str, tuple[Distribution, int]] = {
        "In-plane spacing, mm": (found.in_plane_spacing_mm, 3),
        "Slice spacing, mm": (found.slice_spacing_mm, 3),
        "Slices": (found.slices, 0),
    }
    if found.has_tumor_label:
        print(
            f"Lesions: {found.lesions} ({found.connectivity}-connected; {found.lesions_too_small} more are under "
            f"{found.min_lesion_voxels} voxels)"
        )
        print("Cases by their number of lesions:", _counts(found.cases_by_lesion_count))
        print("Lesions by RMCNet's size classes:", _counts(found.lesions_by_size_class))
    else:
        print("The dataset has no tumour label.")
    if volume := found.lesion_volume_mm3:
        sd = "" if volume.sd is None else f", SD {volume.sd:,.1f}"
        print(
            "Lesion volume, mm3: tertiles {:,.1f} and {:,.1f}".format(*volume.tertiles)
            + f", mean {volume.mean:,.1f}{sd}"
        )
        rows = {"Lesion volume, mm3": (volume, 1), **rows}
    print("\n" + " " * 20 + "".join(f"{title:>12}" for title in ("Minimum", "25%", "Median", "75%", "Maximum")))
    for name, (spread, decimals) in rows.items():
        values = (spread.minimum, *spread.quartiles, spread.maximum)
        print(f"{name:<20}" + "".join(f" {value:>11,.{decimals}f}" for value in values))


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} ({group})" for group, count in counts.items())
