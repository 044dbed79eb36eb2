"""The model file."""

from dataclasses import asdict

from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.fs.locations import Location
from streampca.fs.outputs import OutputFile
from streampca.results.model import FittedModel
from streampca.store import archive
from streampca.store.described import description, write_described

KIND = "model"


def save_model(fitted: FittedModel, target: Location) -> None:
    """Write a model where there is nothing, or an earlier model."""
    archive.check_replaceable(target, KIND)
    write_model(fitted, target)


def write_model(fitted: FittedModel, target: Location | OutputFile) -> None:
    """Write a model, all or nothing."""
    options = asdict(fitted.options)
    write_described(target, KIND, fitted.model, fitted.schema, fitted.reading, options=options)


def read_model(source: Location) -> FittedModel:
    """Read a model file of any released version."""
    with archive.opened(source, KIND) as (header, arrays):
        model = archive.restore(Model, arrays)
        schema, reading = description(header, arrays)
        shapes = {model.mean.shape, model.scale.shape, model.components.shape[1:]}
        if shapes != {(schema.width,)} or len(model.components) != len(model.explained_variance):
            raise ValueError("its arrays do not fit together")
        return FittedModel(model, Options(**header["options"]), schema, reading)
