"""Saved fits: netCDF in ArviZ's layout, holding arrays and JSON and nothing that runs.

The file holds the fitted rows. Loading evaluates the formula on them again, which restores
spline knots and category levels without storing any object.
"""

import dataclasses
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxqr
from jaxqr import files, outcomes, priors
from jaxqr.data import recipe
from jaxqr.data.design import Design
from jaxqr.fitting.prepare import Settings

FORMAT = 2
_ADDED_IN_2 = {"grammar": 1, "dot": [], "derived": {}, "results": {}, "constants": {}, "ordered": []}
_EXTRA_AXIS = {"beta": ("term",), "group_effect": ("group",)}
_CLASSES = *priors.BY_NAME.values(), priors.InverseGamma, outcomes.Continuous, outcomes.Censored, outcomes.Binary
_BY_NAME: dict[str, Any] = {kind.__name__: kind for kind in _CLASSES}


def dataset(design: Design, levels: np.ndarray, draws: dict[str, np.ndarray]) -> Any:
    """The draws with their coordinates."""
    import xarray

    chains, length = draws["sigma"].shape[:2]
    coords = {"chain": np.arange(chains), "draw": np.arange(length), "tau": levels, "term": design.terms}
    if "group" in design.roles:
        coords["group"] = np.array(design.labels("group").tolist())
    variables = {name: (("chain", "draw", "tau", *_EXTRA_AXIS.get(name, ())), v) for name, v in draws.items()}
    return xarray.Dataset(
        variables, coords, {"inference_library": "jaxqr", "inference_library_version": jaxqr.__version__}
    )


def save(path: str | Path, design: Design, settings: Settings, draws: dict[str, np.ndarray], thin: int) -> None:
    """Write the file whole, or leave what was there."""
    import xarray

    (header, frame), columns, arrays = recipe.describe(design), {}, {}
    for number, (name, column) in enumerate(frame.items()):
        labelled = column.dtype == "category"
        columns[name] = column.cat.categories.tolist() if labelled else None
        arrays[f"column_{number}"] = "row", (column.cat.codes if labelled else column).to_numpy(), {"long_name": name}
    ordered = [name for name, column in frame.items() if column.dtype == "category" and column.cat.ordered]
    header |= {"columns": columns, "ordered": ordered, "thin": thin, "settings": vars(settings)}
    groups = {
        "/": xarray.Dataset(attrs={"jaxqr_format": FORMAT, "jaxqr": json.dumps(header, default=_encode)}),
        "posterior": dataset(design, settings.levels, draws),
        "observed_data": xarray.Dataset({"y": ("row", design.observed())}),
        "constant_data": xarray.Dataset(arrays),
    }
    content = io.BytesIO()  # HDF5 crashes the interpreter if a write fails, so it never sees the disk
    xarray.DataTree.from_dict(groups).to_netcdf(content, engine="h5netcdf")
    with files.atomic(path) as temporary:
        temporary.write_bytes(content.getbuffer())


def load(path: str | Path, trust: bool) -> tuple[Design, Settings, dict[str, np.ndarray], int]:
    """The parts of a saved fit."""
    import xarray

    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        with xarray.open_datatree(Path(path), engine="h5netcdf", phony_dims="sort") as tree:
            if (version := tree.attrs["jaxqr_format"]) > FORMAT:
                raise ValueError(f"{path} has format {version}, and this jaxqr reads up to {FORMAT}: upgrade it")
            header = json.loads(tree.attrs["jaxqr"]) | (_ADDED_IN_2 if version == 1 else {})
            draws = {str(name): values.to_numpy() for name, values in tree["posterior"].data_vars.items()}
            terms, columns = tree["posterior"]["term"].to_numpy().tolist(), {}
            for number, (name, labels) in enumerate(header["columns"].items()):
                values, ordered = tree["constant_data"][f"column_{number}"].to_numpy(), name in header["ordered"]
                columns[name] = values if labels is None else pd.Categorical.from_codes(values, labels, ordered)
        settings = Settings(**{name: _decode(value) for name, value in header["settings"].items()})
        design = recipe.restore(header, pd.DataFrame(columns), terms, trust)
    except (OSError, KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is not a saved jaxqr fit, or is damaged") from error
    settings.levels = np.array(settings.levels)
    return design, settings, draws, header["thin"]


def _encode(value: Any) -> Any:
    if value is NotImplemented or (dataclasses.is_dataclass(value) and type(value) not in _CLASSES):
        return {"class": "custom"}
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
        return {"class": type(value).__name__, **fields}
    return np.asarray(value).tolist()


def _decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    fields = dict(value)
    name = fields.pop("class")
    return NotImplemented if name == "custom" else _BY_NAME[name](**fields)
