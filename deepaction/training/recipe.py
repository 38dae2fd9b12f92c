"""Recipes: TOML files that say what to train, and how."""

import tomllib
from pathlib import Path
from typing import Any

from deepaction.errors import InputError
from deepaction.files.output import PathLike

SHIPPED_RECIPES = Path(__file__).parents[1] / "recipes"


def load_recipe(recipe: PathLike) -> dict[str, Any]:
    """A recipe file's content, or that of the shipped recipe of this name. `deepaction.schema.build` checks it."""
    shipped = {path.stem: path for path in sorted(SHIPPED_RECIPES.glob("*.toml"))}
    path = Path(recipe) if Path(recipe).is_file() else shipped.get(str(recipe))
    if path is None:
        raise InputError(f"There is no recipe {recipe}: give a file, or one of {', '.join(shipped)}.")
    try:
        return _with_detector(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError as error:
        raise InputError(f"Cannot read the recipe {path}: save it as UTF-8 text.") from error
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"Cannot read the recipe {path}: {error}.") from error


def _with_detector(recipe: dict[str, Any]) -> dict[str, Any]:
    """A recipe for models of format 1 has a `locator` and an `inspector` table. Two of their entries still apply."""
    locator, inspector = recipe.get("locator"), recipe.get("inspector", {})
    if "detector" in recipe or not (isinstance(locator, dict) and isinstance(inspector, dict)):
        return recipe
    detector = {"steps": locator.get("steps"), "removable": inspector.get("removable", [])}
    return {key: value for key, value in recipe.items() if key not in ("locator", "inspector")} | {"detector": detector}
