"""Saving models, controllers and observers.

A file is a zip archive. ``object.json`` holds the format's version and the object's fields by name, and each
array is a ``.npy`` member. Loading builds only this package's own classes, and never unpickles.
"""

import dataclasses
import io
import json
import zipfile
from importlib import import_module
from typing import Any

import numpy as np

from nncontrol.core.errors import NNControlError
from nncontrol.core.files import PathLike, write_atomically
from nncontrol.core.snapshot import is_frozen
from nncontrol.saved_classes import SAVED_CLASSES

FORMAT = 3  # each format only adds classes, and fields whose defaults keep the meaning of the last
LARGEST_CONTENT = 4_000_000_000
SIGNALS = ("input", "output", "state")


def save(thing: Any, path: PathLike) -> None:
    """Write a model, a controller (``run.controller`` is the trained one) or an observer, atomically."""
    if _saved_name(thing) is None:
        raise NNControlError(
            f"cannot save a {type(thing).__name__}; nc.save takes nncontrol's models, controllers and observers"
        )
    arrays: list[np.ndarray] = []
    content = json.dumps({"nncontrol_format": FORMAT, "object": _encode(thing, arrays, type(thing).__name__)})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("object.json", content)
        for i, array in enumerate(arrays):
            with archive.open(f"{i}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    write_atomically(path, buffer.getvalue())


def load(path: PathLike) -> Any:
    """Read what ``save`` wrote, with this release or an earlier one."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_CONTENT:
                raise NNControlError(f"{path} unpacks to more than the limit of {LARGEST_CONTENT / 1e9:g} GB")
            content = json.loads(archive.read("object.json"))
            if content["nncontrol_format"] > FORMAT:
                raise NNControlError(
                    f"{path} has format {content['nncontrol_format']}, newer than this release's; upgrade nncontrol"
                )
            return _decode(content["object"], archive)
    except NNControlError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise NNControlError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # damage can surface in zipfile, zlib, json, NumPy or a constructor
        raise NNControlError(f"{path} is damaged, or was not written by nc.save ({error})") from error


def _saved_name(value: Any) -> str | None:
    name, home = type(value).__name__, type(value).__module__
    return name if SAVED_CLASSES.get(name) == home.removeprefix("nncontrol.") else None


def _encode(value: Any, arrays: list[np.ndarray], where: str) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype == object:  # scikit-learn keeps feature names so
            return {"objects": _encode(value.tolist(), arrays, where)}
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, list | tuple | range):
        items = [_encode(item, arrays, where) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _encode(item, arrays, where) for key, item in value.items()}}
    if type(value).__module__ == "control.statesp":
        parts = [value.A, value.B, value.C, value.D, value.dt]
        labels = {"name": value.name, **{f"{kind}s": getattr(value, f"{kind}_labels") for kind in SIGNALS}}
        return {"system": _encode([parts, labels], arrays, where)}
    if (name := _saved_name(value)) is None:
        raise NNControlError(f"cannot save {where}: it is a {type(value).__name__}, and a saved file holds no code")
    value = value.as_saved() if hasattr(value, "as_saved") else value
    names = [field.name for field in dataclasses.fields(value)] if is_frozen(value) else vars(value)
    return {"class": name, "fields": {key: _encode(getattr(value, key), arrays, f"{name}.{key}") for key in names}}


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return np.load(io.BytesIO(archive.read(f"{value['array']}.npy")), allow_pickle=False)
    if "objects" in value:
        return np.array(_decode(value["objects"], archive), dtype=object)
    if "tuple" in value:
        return tuple(_decode(value["tuple"], archive))
    if "dict" in value:
        return {key: _decode(item, archive) for key, item in value["dict"].items()}
    if "system" in value:
        import control as ct

        parts, labels = _decode(value["system"], archive)
        return ct.StateSpace(*parts, **labels)
    if value["class"] not in SAVED_CLASSES:
        raise ValueError(f"it holds an unknown kind of object, {value['class']!r}")
    cls = getattr(import_module(f"nncontrol.{SAVED_CLASSES[value['class']]}"), value["class"])
    fields = {key: _decode(item, archive) for key, item in value["fields"].items()}
    if is_frozen(cls):
        return cls(**fields)
    estimator = cls.__new__(cls)
    vars(estimator).update(fields)
    return estimator
