"""``nncontrol list``."""

import typer

from nncontrol_envs import PLANTS


def list_everything() -> None:
    """List the built-in plants, controllers and scenarios."""
    from nncontrol.design.catalogue import CONTROLLERS
    from nncontrol.plants.scenario import SCENARIOS

    sections = {
        "Plants": {name: text for name, (_, text) in PLANTS.items()},
        "Controllers": {name: text for name, (_, text) in CONTROLLERS.items()},
        "Scenarios": {name: text for name, (text, _) in SCENARIOS.items()},
    }
    for title, entries in sections.items():
        typer.echo("\n".join([title, *(f"  {name:22}{text}" for name, text in entries.items()), ""]))
