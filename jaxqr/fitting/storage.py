"""Saved fits: netCDF in ArviZ's layout, holding arrays and JSON and nothing that runs.

The file holds the fitted rows. Loading evaluates the formula on them again, which restores
spline knots and category levels without storing any object.
"""

import dataclasses
import io
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

import jaxqr
from jaxqr import files, outcomes, priors, terms
from jaxqr.core.axes import Draws
from jaxqr.data import recipe
from jaxqr.data.design import Design
from jaxqr.data.kinds import Json
from jaxqr.fitting import groups, inputs
from jaxqr.fitting.settings import Chosen, Settings

if TYPE_CHECKING:
    import xarray

FORMAT = 2
THINNED = "thinned_effects"  # the group of those that are kept at fewer draws, on standardised slopes
_ADDED_IN_2 = {"grammar": 1, "dot": [], "derived": {}, "results": {}, "constants": {}, "ordered": []}


class Stored(NamedTuple):
    """What a file holds. A fit of format 1 has no `chosen`, and its draws are not calibrated."""

    design: Design
    settings: Settings
    draws: Draws
    thin: int
    chosen: list[Chosen] | None


def dataset(design: Design, settings: Settings, draws: Draws) -> "xarray.Dataset":
    """The draws with their coordinates. Effects that are kept at fewer draws are left out."""
    import xarray

    whole = {name: values for name, values in draws.items() if values.shape[1] == draws["beta"].shape[1]}
    draws = groups.in_data_units(design, settings.terms, whole)
    (chains, length), axes = draws["beta"].shape[:2], {"beta": ["term"]}
    coords = {"chain": np.arange(chains), "draw": np.arange(length), "tau": settings.levels, "term": design.terms}
    for term in settings.terms:
        if (name := f"{term.name}_effect") in draws:
            axes[name] = [term.name]
            coords[term.name] = np.array(inputs.effect_labels(design, term, draws[name].shape[-1]).tolist())
        if (name := f"{term.name}_root") in draws:
            axes[name] = [f"{term.name}_entry"]
    variables = {name: (("chain", "draw", "tau", *axes.get(name, ())), values) for name, values in draws.items()}
    return xarray.Dataset(
        variables, coords, {"inference_library": "jaxqr", "inference_library_version": jaxqr.__version__}
    )


def save(path: str | Path, stored: Stored) -> None:
    """Write the file whole, or leave what was there."""
    import xarray

    design, settings, draws, thin, chosen = stored
    for part in settings.outcome, *settings.terms:
        if _kinds().get(name := type(part).__name__) is not type(part):
            raise ValueError(
                f"a fit with {name} can be saved once that is registered, in jaxqr.outcomes or jaxqr.terms"
            )
    (header, frame), columns, arrays = recipe.describe(design), {}, {}
    for number, (name, column) in enumerate(frame.items()):
        labelled = column.dtype == "category"
        columns[name] = column.cat.categories.tolist() if labelled else None
        arrays[f"column_{number}"] = "row", (column.cat.codes if labelled else column).to_numpy(), {"long_name": name}
    ordered = [name for name, column in frame.items() if column.dtype == "category" and column.cat.ordered]
    header |= {"columns": columns, "ordered": ordered, "thin": thin, "settings": vars(settings)}
    header["chosen"] = [level._asdict() for level in chosen] if chosen else chosen
    posterior, axes = dataset(design, settings, draws), ("chain", "kept", "tau")
    thinned = {name: ((*axes, f"{name}s"), values) for name, values in draws.items() if name not in posterior}
    parts = {
        "/": xarray.Dataset(attrs={"jaxqr_format": FORMAT, "jaxqr": json.dumps(header, default=_encode)}),
        "posterior": posterior,
        "observed_data": xarray.Dataset({"y": ("row", design.observed())}),
        "constant_data": xarray.Dataset(arrays),
    }
    content = io.BytesIO()  # HDF5 crashes the interpreter if a write fails, so it never sees the disk
    xarray.DataTree.from_dict(parts | ({THINNED: xarray.Dataset(thinned)} if thinned else {})).to_netcdf(
        content, engine="h5netcdf"
    )
    with files.atomic(path) as temporary:
        temporary.write_bytes(content.getbuffer())


def load(path: str | Path, trust: bool) -> Stored:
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
            thinned = {str(k): v.to_numpy() for k, v in tree[THINNED].data_vars.items()} if THINNED in tree else {}
            names, columns = tree["posterior"]["term"].to_numpy().tolist(), {}
            for number, (name, labels) in enumerate(header["columns"].items()):
                values, ordered = tree["constant_data"][f"column_{number}"].to_numpy(), name in header["ordered"]
                columns[name] = values if labels is None else pd.Categorical.from_codes(values, labels, ordered)
        fields: dict[str, Any] = {name: _decode(value) for name, value in header["settings"].items()}
        if "terms" not in fields and "group" in header["roles"]:
            fields["terms"] = [terms.RandomIntercept(by=header["roles"]["group"])]
        fields["levels"] = np.array(fields["levels"])
        settings = Settings(**fields)
        chosen = header.get("chosen") and [Chosen(**level) for level in header["chosen"]]
        design = recipe.restore(header, pd.DataFrame(columns), names, trust)
    except (OSError, KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is not a saved jaxqr fit, or is damaged") from error
    return Stored(
        design, settings, groups.in_data_units(design, settings.terms, draws, True) | thinned, header["thin"], chosen
    )


def _kinds() -> dict[str, type]:
    """The classes that a file may name. Nothing else is ever built from one."""
    known = *priors.BY_NAME.values(), priors.InverseGamma, *outcomes.BY_NAME.values(), *terms.BY_NAME.values()
    return {kind.__name__: kind for kind in known}


def _encode(value: object) -> Json:
    if value is NotImplemented or (dataclasses.is_dataclass(value) and type(value) not in _kinds().values()):
        return {"class": "custom"}
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
        return {"class": type(value).__name__, **fields}
    return np.asarray(value).tolist()


def _decode(value: Json) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = dict(value)
    if (name := fields.pop("class")) == "custom":
        return NotImplemented
    if name not in _kinds():
        raise ValueError(f"this fit has a part of the kind {name}: define and register that before loading it")
    return _kinds()[name](**fields)
