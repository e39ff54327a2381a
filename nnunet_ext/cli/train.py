"""The commands round nnU-Net's training: `plan` and `trainers`."""

from typing import Annotated

import typer


def plan(
    dataset: Annotated[int, typer.Option("--dataset", "-d", help="The dataset's number.")],
    preset: Annotated[str, typer.Option(help="cpu, daunet-paper, rmcnet-paper, or nnU-Net's own, as nnUNetPlans.")],
    workers: Annotated[int | None, typer.Option(min=1, help="Processes. Default: the cores, at most 4.")] = None,
) -> None:
    """Plan and preprocess a dataset for a CPU, as one of the papers does, or as nnU-Net does."""
    from nnunet_ext.workflows.plan import plan as make_plans

    plans = make_plans(dataset, preset, workers=workers)
    typer.echo(f"Wrote {plans}\nTrain with: nnUNetv2_train {dataset} 3d_fullres 0 -p {plans.stem} -tr TRAINER")


def trainers(
    path: Annotated[bool, typer.Option("--path", help="Print the folder to put in nnUNet_extTrainer.")] = False,
    show: Annotated[str | None, typer.Option(metavar="NAME", help="Print one recipe in full, as YAML.")] = None,
) -> None:
    """List every trainer, with your own recipes."""
    import yaml

    from nnunet_ext.errors import UserError
    from nnunet_ext.registration import TRAINER_FOLDER
    from nnunet_ext.training.names import VANILLA, TrainerName
    from nnunet_ext.training.recipe_files import load_recipe, recipe_files

    if path:
        typer.echo(TRAINER_FOLDER)
        return
    if show:
        typer.echo(yaml.safe_dump(load_recipe(TrainerName.split(show).recipe).model_dump(mode="json"), sort_keys=False))
        return
    rows, problems = {VANILLA: "Vanilla nnU-Net, the baseline"}, []
    for name in recipe_files():
        try:
            rows[name] = " ".join(load_recipe(name).description.split())
        except UserError as error:
            problems.append(str(error))
    for name, description in rows.items():
        typer.echo(f"{name:{max(map(len, rows))}}  {description}")
    typer.echo("\nEach name also takes a budget (_250epochs, _200steps, _30min), then a seed (_seed1).", err=True)
    if problems:
        raise UserError("\n".join(dict.fromkeys(problems)))
