"""NumPy files and pickles, read as plain data only, and the maps that they hold."""

import codecs
import gzip
import pickle
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jaxrecon.errors import InputError

_REBUILDERS = {
    "dtype": np.dtype,
    "ndarray": np.ndarray,
    "_reconstruct": np.zeros(1).__reduce__()[0],
    "scalar": np.float64(0).__reduce__()[0],
    "_frombuffer": np.zeros(1).__reduce_ex__(5)[0],
}


def read_array(path: Path) -> np.ndarray:
    """From `.npy` or `.npy.gz`."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read the array {path}: {getattr(error, 'strerror', None) or error}.") from error


def resized(values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """A map, with or without channels, read bilinearly at another height and width."""
    if values.ndim == 3:
        return np.dstack([resized(plane, size) for plane in np.moveaxis(values, -1, 0)])
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize((size[1], size[0]), Image.Resampling.BILINEAR))


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _REBUILDERS:
            return _REBUILDERS[name]
        if (module, name) == ("_codecs", "encode"):  # How protocol 2 stores bytes.
            return lambda text, _: codecs.latin_1_encode(text)[0]
        raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only numbers, text and arrays are read")


def read_pickle(path: Path) -> Any:
    """Refuses anything but containers, numbers, text and NumPy arrays."""
    try:
        with path.open("rb") as file:
            return _PlainData(file, encoding="latin1").load()
    except Exception as error:  # A damaged pickle raises anything.
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
